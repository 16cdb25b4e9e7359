"""Labels as people make them. Each form holds the same field, with a pond in it and a road beside it."""

import json

import laspy
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from conftest import RASTER_CONFIG
from helpers import GRID, changed, write_shapes, write_tif
from PIL import Image
from rasterio import Affine

import newfound
from newfound.core.classes import Labelling
from newfound.rasters.labels import open_labels
from newfound.rasters.opening import open_raster
from newfound.rasters.raster import Window

IN_PIXELS = {
    "field": shapely.box(8, 8, 56, 40),
    "pond": shapely.box(16, 16, 32, 32),
    "road": shapely.box(0, 48, 96, 56),
}
CODES = np.zeros((64, 96), np.uint8)
CODES[8:40, 8:56], CODES[16:32, 16:32], CODES[48:56] = 1, 2, 3
COLOURS = np.array([[0, 0, 0], [0, 200, 0], [0, 0, 255], [200, 200, 90]], np.uint8)
NAMES, CLASSES = list(IN_PIXELS), "[classes]\nfield = 1\npond = 2\nroad = 3\n"
IN_COLOUR = '[classes]\nfield = "#00C800"\npond = "#0000FF"\nroad = "#C8C85A"\n'
IMAGE = np.random.default_rng(0).integers(20, 200, (3, 64, 96), np.uint8)


def placed(shape, grid=GRID):
    return shapely.transform(shape, lambda x, y: grid @ (x, y), interleaved=False)


SHAPES = [placed(shape) for shape in IN_PIXELS.values()]


def describe(folder, entry, classes=CLASSES, files="a.tif"):
    if files == "a.tif" and not (folder / files).exists():
        write_tif(folder / files, IMAGE)
    (folder / "d.toml").write_text(f'{classes}[[train]]\nfiles = "{files}"\n{entry}')
    return folder / "d.toml"


def codes_of(path, place=0, shape=None):
    dataset = newfound.Dataset.open(path)
    source, labelling = dataset.split("train")[place], Labelling.of(dataset.classes, dataset.classes)
    with open_raster(source) as raster, open_labels(source, raster, labelling) as labels:
        return labels.read(Window(0, 0, *raster.shape[::-1]), shape) + 1


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def write_geojson(path, shapes, names):
    features = [
        {"type": "Feature", "properties": {"cls": name}, "geometry": shapely.geometry.mapping(shape)}
        for shape, name in zip(shapes, names, strict=False)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def shapefile_for_each_class(folder):
    for name, shape in zip(NAMES, SHAPES, strict=True):
        write_shapes(folder / f"{name.title()}s.shp", [shape], {"id": [1]})
    return 'labels = "*.shp"'


def layer_for_each_class(folder):
    for name, shape in zip([*NAMES, "study area"], [*SHAPES, placed(shapely.box(0, 0, 96, 64))], strict=True):
        write_shapes(folder / "m.gpkg", [shape], layer=name)
    return 'labels = "m.gpkg"'


def entry_for_each_class(folder):
    for number, shape in enumerate(SHAPES):
        write_shapes(folder / "m.gpkg", [shape], {"floors": [1]}, layer=f"L{number}")
    entries = (f'labels = "m.gpkg"\nlayer = "l{number}"\nclass = "{name}"\n' for number, name in enumerate(NAMES))
    return '[[train]]\nfiles = "a.tif"\n'.join(entries)


def mask_for_each_class(folder, name="a-{}-0.png", pattern="a-*.png", on=255):
    for code, own in enumerate(NAMES, 1):
        save(folder / name.format(own), (code == CODES) * np.uint8(on))
    return f'labels = "{pattern}"'


def one_of_several_fields(folder):
    write_shapes(folder / "m.shp", SHAPES, {"id": [3, 1, 2], "owner": ["Ann", "Bo", "Cy"], "use": NAMES})
    return 'labels = "m.shp"'


def ids_that_are_classes(folder):
    write_shapes(folder / "m.shp", SHAPES * 2, {"id": [1, 2, 3] * 2})
    return 'labels = "m.shp"'


def geojson_of(shapes):
    return lambda folder: write_geojson(folder / "m.geojson", shapes, NAMES) or 'labels = "m.geojson"'


def line_with_a_width(folder, width='"breadth"'):
    line = placed(shapely.LineString([(0, 52), (96, 52)]))
    write_shapes(folder / "m.gpkg", [*SHAPES[:2], line], {"class": NAMES, "breadth": [np.nan, np.nan, 2]})
    return 'labels = "m.gpkg"\n' + f"width = {width}" * bool(width)


def labelme(folder):
    shapes = [{"label": name, "points": shape.exterior.coords[:-1]} for name, shape in IN_PIXELS.items()]
    shapes[0] |= {"shape_type": "rectangle", "points": [[56, 40], [8, 8]]}
    (folder / "a.json").write_text(json.dumps({"version": "5.4.1", "shapes": shapes, "imagePath": "a.tif"}))
    return 'labels = "*.json"'


def mask_in_a_local_system(folder):
    write_tif(folder / "m.tif", CODES[None], crs='LOCAL_CS["UTM",UNIT["metre",1]]')
    return 'labels = "m.tif"'


FORMS = [
    *(shapefile_for_each_class, layer_for_each_class, entry_for_each_class, mask_for_each_class),
    lambda folder: mask_for_each_class(folder, "masks/{}/a.png", "masks/*/*.png", on=1),
    *(one_of_several_fields, ids_that_are_classes, geojson_of(SHAPES), geojson_of(IN_PIXELS.values())),
    *(line_with_a_width, lambda folder: line_with_a_width(folder, 2), labelme, mask_in_a_local_system),
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels(tmp_path, form):
    assert (codes_of(describe(tmp_path, form(tmp_path))) == CODES).all()


@pytest.mark.parametrize("down", [-1, 1])
def test_shapes_drawn_over_a_photo_in_a_gis_or_in_pixels(tmp_path, down):
    save(tmp_path / "a.png", IMAGE.transpose(1, 2, 0))
    shapes = [placed(shape, Affine.scale(1, down)) for shape in IN_PIXELS.values()]
    write_shapes(tmp_path / "m.gpkg", shapes, {"class": NAMES}, crs="EPSG:4326")
    assert (codes_of(describe(tmp_path, 'labels = "m.gpkg"', files="a.png")) == CODES).all()


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("m", {"id": [1, 2, 3]}, r"none of its fields \(id\)"),
        ("m", {}, "it has none"),
        ("m", {"class": [1, 2, 3], "code": [3, 2, 1]}, "class and code could each"),
        ("pond", {"DN": [1, 1, 1]}, "its name says pond, and its field DN"),
    ],
)
def test_a_field_that_is_not_plainly_the_class_is_never_taken_for_it(tmp_path, name, fields, cause):
    write_shapes(tmp_path / f"{name}.gpkg", SHAPES, fields)
    with pytest.raises(newfound.NewfoundError, match=f"{cause}.*attribute = .*class = "):
        newfound.info(describe(tmp_path, f'labels = "{name}.gpkg"'))
    assert (codes_of(describe(tmp_path, f'labels = "{name}.gpkg"\nclass = "Pond"')) == 2 * (CODES > 0)).all()


def test_footprints_without_fields_and_their_background(tmp_path):
    write_shapes(tmp_path / "m.geojson", SHAPES[1:2])
    assert (codes_of(describe(tmp_path, 'labels = "m.geojson"', "[classes]\npond = 1\n")) == (CODES == 2)).all()
    entry = 'labels = "m.geojson"\nclass = "pond"\nbackground = "field"'
    assert (codes_of(describe(tmp_path, entry)) == 1 + (CODES == 2)).all()


def test_lines_without_a_width_are_named(tmp_path):
    with pytest.raises(newfound.NewfoundError, match="lines, which have no area.*`width = 6`"):
        newfound.info(describe(tmp_path, line_with_a_width(tmp_path, None)))


@pytest.mark.parametrize("name", ["m.png", "m.jpg"])
@pytest.mark.parametrize("code", ["255", "1", "[1, 255]"])
def test_a_mask_of_0_and_255(tmp_path, name, code):
    save(tmp_path / name, (CODES == 2) * np.uint8(255))
    facts = newfound.info(describe(tmp_path, f'labels = "{name}"', f"[classes]\nland = 0\npond = {code}\n"))
    assert (
        facts["splits"]["train"]["labelled"] == {"land": CODES.size - 256, "pond": 256}
        and facts["classes"]["pond"] == 1
    )


def test_255_stays_unlabelled_where_any_mask_has_the_classes_own_code(tmp_path):
    for name, value in (("a", 255), ("b", 1)):
        write_tif(tmp_path / f"{name}.tif", IMAGE)
        save(tmp_path / f"{name}.png", (CODES == 2) * np.uint8(value))
    facts = newfound.info(describe(tmp_path, 'labels = "*.png"', "[classes]\nland = 0\npond = 1\n", "*.tif"))
    assert facts["splits"]["train"]["labelled"]["pond"] == facts["splits"]["train"]["unmatched"]["255"] == 256


def test_a_colour_mask_saved_as_jpeg_or_a_little_off(tmp_path):
    save(tmp_path / "m.jpg", np.roll(COLOURS[CODES], (3, 3), (0, 1)), quality=90)
    found, expected = codes_of(describe(tmp_path, 'labels = "m.jpg"', IN_COLOUR)), np.roll(CODES, (3, 3), (0, 1))
    assert changed(found, expected) < 0.05 and ((found == expected) | (found == 0)).all()
    save(tmp_path / "m.png", COLOURS[CODES].clip(2, 253))
    assert (codes_of(describe(tmp_path, 'labels = "m.png"', IN_COLOUR)) == CODES).all()


def test_small_codes_saved_as_jpeg_are_refused(tmp_path):
    save(tmp_path / "m.jpg", CODES)
    with pytest.raises(newfound.NewfoundError, match="blurs class codes"):
        newfound.info(describe(tmp_path, 'labels = "m.jpg"'))


@pytest.mark.parametrize(
    "label_name", ["buildings_AOI_{}.geojson", "rgb_tile_{}_labels.geojson", "rgb_tile_{}.tif.geojson"]
)
@pytest.mark.parametrize("is_placed", [True, False])
def test_one_label_file_for_each_tile_and_a_tile_without_objects(tmp_path, label_name, is_placed):
    for number in (1, 2, 12):
        grid = GRID @ Affine.translation(96 * number, 0) if is_placed else Affine.identity()
        write_tif(tmp_path / f"rgb_tile_{number}.tif", IMAGE, transform=grid)
        shapes = [placed(shape, grid) for shape in IN_PIXELS.values()]
        write_geojson(tmp_path / label_name.format(number), shapes[: {1: 3, 2: 0, 12: 1}[number]], NAMES)
    path = describe(tmp_path, 'labels = "*.geojson"', files="*.tif")
    assert [codes_of(path, place).max() for place in range(3)] == [3, 1, 0]
    (tmp_path / label_name.format(2)).unlink()
    with pytest.raises(newfound.NewfoundError, match="rgb_tile_2.tif: no label file.*empty_tiles = true"):
        newfound.info(path)
    path = describe(tmp_path, 'labels = "*.geojson"\nempty_tiles = true\nbackground = "pond"', files="*.tif")
    assert (codes_of(path, 2) == 2).all() and codes_of(path, 0).max() == 3


def test_shapes_that_lie_elsewhere_are_named(tmp_path, capsys):
    write_shapes(tmp_path / "m.gpkg", SHAPES, {"class": NAMES}, crs="EPSG:32633")
    assert newfound.info(describe(tmp_path, 'labels = "m.gpkg"'))["splits"]["train"]["labelled"] == {}
    assert "lie outside" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["m.tif", "m.vrt"])
def test_coarser_labels_never_come_from_averaged_overviews(tmp_path, name):
    codes = np.random.default_rng(0).choice(np.array([1, 3], np.uint8), (1, 1024, 1024))
    write_tif(tmp_path / "a.tif", codes + 50)
    rasterio.shutil.copy(
        write_tif(tmp_path / "plain.tif", codes), tmp_path / "m.tif", driver="COG", resampling="average"
    )
    rasterio.shutil.copy(tmp_path / "m.tif", tmp_path / "m.vrt", driver="VRT")
    assert (codes_of(describe(tmp_path, f'labels = "{name}"'), shape=(512, 512)) == codes[0, 1::2, 1::2]).all()


def test_class_0_survives_warping_though_it_is_tagged_as_nodata(tmp_path):
    write_tif(tmp_path / "m.tif", CODES[None, :, :80].repeat(2, 1), transform=GRID @ Affine.scale(1, 0.5), nodata=0)
    found = codes_of(describe(tmp_path, 'labels = "m.tif"', CLASSES + "land = 0\n"))
    assert (found[:, :80] == np.where(CODES, CODES, 4)[:, :80]).all() and not found[:, 80:].any()


@pytest.fixture
def flawed(tmp_path):
    """The road lies under nodata, the pond has three pixels, and the code 9 is nobody's."""
    codes = np.where(CODES == 2, 9, CODES)
    codes[2, 30:33] = 2
    write_tif(tmp_path / "a.tif", np.where(CODES == 3, 0, IMAGE), nodata=0)
    write_tif(tmp_path / "m.tif", codes[None])
    return describe(tmp_path, 'labels = "m.tif"')


FLAWS = (
    "No training labels for road",
    "Only 3 training pixels are pond",
    "match no class and are unlabelled, most of them 9 (256)",
)


def test_info_tells_what_is_amiss_before_training(flawed, run):
    status, out, err = run("info", flawed, "--json")
    train = json.loads(out)["splits"]["train"]
    assert status == 0 and train["labelled"] == {"field": 1280, "pond": 3} and train["unmatched"] == {"9": 256}
    assert all(flaw in err for flaw in FLAWS)


def test_training_claims_no_class_without_usable_labels(flawed, capsys, few_samples):
    model = newfound.train(flawed, steps=1, config=RASTER_CONFIG)
    said = capsys.readouterr().err
    assert [item.name for item in model.classes] == ["field", "pond"] and all(flaw in said for flaw in FLAWS)
    with pytest.raises(newfound.NewfoundError, match=r"only field has labels, and .* 9 \("):  # the pond is lost
        newfound.train(flawed, steps=1, config=RASTER_CONFIG | {"inputs": {"pixel_size": 0.5}})


def test_a_class_of_three_points_is_named(lidar, tmp_path, capsys, few_samples):
    las = laspy.read(lidar / "val.laz")
    las.classification[[5000, 25_000, 45_000]] = 9
    las.write(tmp_path / "a.laz")
    newfound.train(tmp_path, steps=1)
    assert "training points are water: too few" in capsys.readouterr().err


POND, ROAD = CODES == 2, CODES == 3
AS_POND = 'class = "pond"\nbackground = "field"\n'


@pytest.mark.parametrize(("aside", "kind", "nodata"), [(255, "u1", None), (-9999, "i2", -9999), (-3e38, "f4", -3e38)])
def test_ignored_and_nodata_pixels_in_a_mask_of_one_class_teach_nothing(tmp_path, aside, kind, nodata):
    write_tif(tmp_path / "m.tif", np.where(ROAD, aside, POND)[None].astype(kind), nodata=nodata)
    assert (codes_of(describe(tmp_path, AS_POND + 'labels = "m.tif"')) == np.where(ROAD, 0, 1 + POND)).all()


def with_palette(entries, palette):
    image = Image.fromarray(entries.astype(np.uint8))
    image.putpalette(palette)
    return image


ONE_CLASS = {
    "white first.png": with_palette(~POND, [255, 255, 255, 0, 0, 0]),
    "red on white.png": with_palette(POND, [255, 255, 255, 200, 0, 0]),
    "black on transparent.png": Image.fromarray(POND[..., None] * np.array([0, 0, 0, 255], np.uint8)),
    "fraction.tif": Image.fromarray(POND * np.float32(0.9)),
    "dark red.jpg": Image.fromarray(POND[..., None] * np.array([100, 0, 0], np.uint8)),
}


@pytest.mark.parametrize("name", ONE_CLASS)
def test_a_mask_of_one_class_is_read_as_it_looks(tmp_path, name):
    ONE_CLASS[name].save(tmp_path / name)
    assert (codes_of(describe(tmp_path, AS_POND + f'labels = "{name}"')) == 1 + POND).all()


def test_an_unlisted_grey_in_a_jpeg_is_no_class_and_small_codes_beside_255_are_refused(tmp_path):
    save(tmp_path / "m.jpg", (255 * POND + 128 * ROAD).astype(np.uint8))
    found = codes_of(describe(tmp_path, 'labels = "m.jpg"', "[classes]\nland = 0\npond = 255\n"))
    assert (found == np.where(ROAD, 0, 1 + POND)).all()
    with pytest.raises(newfound.NewfoundError, match="blurs class codes"):
        newfound.info(describe(tmp_path, 'labels = "m.jpg"', "[classes]\na = 1\nb = 2\nc = 255\n"))


def test_lossless_webp_holds_small_codes(tmp_path):
    write_tif(tmp_path / "m.tif", np.stack([CODES] * 3), compress="webp", webp_lossless=True)
    assert (codes_of(describe(tmp_path, 'labels = "m.tif"')) == CODES).all()


@pytest.mark.parametrize(
    ("name", "entry", "classes"),
    [
        ("ponds.gpkg", "", CLASSES),
        ("road/m.gpkg", "", CLASSES),
        ("m.gpkg", 'class = "pond"', CLASSES),
        ("m.gpkg", "", "[classes]\npond = 1\n"),
    ],
)
def test_the_outline_of_the_study_area_is_no_class(tmp_path, name, entry, classes):
    for layer, shape in (("ponds", SHAPES[1]), ("study_area", placed(shapely.box(0, 0, 96, 64)))):
        write_shapes(tmp_path / name, [shape], {"id": [1]}, layer=layer)
    assert ((codes_of(describe(tmp_path, f'labels = "{name}"\n{entry}', classes)) > 0) == POND).all()


def test_an_only_layer_names_its_class_and_is_no_other_layer(tmp_path):
    write_shapes(tmp_path / "m.gpkg", SHAPES[1:2], {"depth": [3.5]}, layer="ponds")
    assert (codes_of(describe(tmp_path, 'labels = "m.gpkg"')) == 2 * POND).all()
    with pytest.raises(newfound.NewfoundError, match="unknown layer 'roads'.*ponds"):
        newfound.info(describe(tmp_path, 'labels = "m.gpkg"\nlayer = "roads"\nclass = "road"'))


@pytest.mark.parametrize("fields", [{"bank_type": [1, 2, 3]}, {"type": ["lake", "pond", "pool"]}])
def test_kinds_of_the_class_that_a_file_is_named_for_are_that_class(tmp_path, fields):
    write_shapes(tmp_path / "ponds.shp", SHAPES, fields)
    assert (codes_of(describe(tmp_path, 'labels = "ponds.shp"')) == 2 * (CODES > 0)).all()


@pytest.mark.parametrize("fields", [{"floors": [1, 2, 2, 3]}, {"id": [1, 2, 2, 3]}, {"zone_code": [2, 17, 40, 51]}])
def test_numbers_that_only_happen_to_be_codes_are_refused(tmp_path, fields):
    write_shapes(tmp_path / "m.shp", [*SHAPES, SHAPES[0]], fields)
    with pytest.raises(newfound.NewfoundError, match=rf"none of its fields \({next(iter(fields))}\).*attribute = "):
        newfound.info(describe(tmp_path, 'labels = "m.shp"'))


@pytest.mark.parametrize("field", ["lc", "Klasse", "crop_code"])
def test_one_shape_for_each_code(tmp_path, field):
    write_shapes(tmp_path / "m.shp", SHAPES, {field: [1, 2, 3]})
    assert (codes_of(describe(tmp_path, 'labels = "m.shp"')) == CODES).all()


def test_a_width_is_in_the_maps_unit_without_a_crs(tmp_path):
    write_tif(tmp_path / "a.tif", IMAGE, crs=None)
    assert (codes_of(describe(tmp_path, line_with_a_width(tmp_path, 2))) == CODES).all()


def test_a_width_may_be_text_with_a_unit(tmp_path):
    line = placed(shapely.LineString([(0, 52), (96, 52)]))
    write_shapes(tmp_path / "roads.gpkg", [line], {"a": ["2 m"], "b": ["6,5ft"], "c": ["wide"]})
    for field in "ab":
        assert (codes_of(describe(tmp_path, f'labels = "roads.gpkg"\nwidth = "{field}"')) == 3 * ROAD).all()
    with pytest.raises(newfound.NewfoundError, match="holds 'wide', which is no width"):
        newfound.info(describe(tmp_path, 'labels = "roads.gpkg"\nwidth = "c"'))


def test_a_tile_with_only_ignored_pixels_is_read_like_its_fellows(tmp_path):
    for name, mask in (("a", 255 * ROAD), ("b", POND)):
        write_tif(tmp_path / f"{name}.tif", IMAGE)
        save(tmp_path / f"{name}.png", mask.astype(np.uint8))
    assert (codes_of(describe(tmp_path, AS_POND + 'labels = "*.png"', files="*.tif")) == ~ROAD).all()
