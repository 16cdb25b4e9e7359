"""Nodata, collars, ranges and withheld points are read as their makers meant them."""

import laspy
import numpy as np
import pytest
import rasterio
from conftest import RASTER_CONFIG
from helpers import changed, predict_las, predict_tif, read_tif, tagged, write_las, write_tif
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.enums import ColorInterp

import newfound
from newfound.core.source import Source, from_arrays
from newfound.rasters import collar
from newfound.rasters.opening import open_raster
from newfound.rasters.raster import Window

RGBA = tagged(ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha)
CORNER = np.add.outer(np.arange(352), np.arange(352)) < 150
HOLE = np.hypot(*np.indices((352, 352)) - 200) < 30


def read(source, bands=None):
    with open_raster(source if isinstance(source, Source) else Source("", (source,)), bands) as raster:
        return raster.read(Window(0, 0, *raster.shape[::-1]))


def nodata_by_band(path, rgb):
    write_tif(path.with_name("source.tif"), np.where(HOLE, np.array([300, 400, 500])[:, None, None], rgb).astype("u2"))
    bands = "".join(
        f'<VRTRasterBand dataType="UInt16" band="{band}"><NoDataValue>{200 + 100 * band}</NoDataValue><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">source.tif</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource>'
        "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    path.with_suffix(".vrt").write_text(f'<VRTDataset rasterXSize="352" rasterYSize="352">{bands}</VRTDataset>')
    return path.with_suffix(".vrt")


def transparent_colour(path, rgb):
    pixels = np.where(HOLE, np.array([255, 0, 255])[:, None, None], rgb).astype("u1")
    Image.fromarray(pixels.transpose(1, 2, 0)).save(path.with_suffix(".png"), transparency=(255, 0, 255))
    return path.with_suffix(".png")


NODATA = {
    "one for each band": nodata_by_band,
    "a transparent colour": transparent_colour,
    "a rounded float": lambda path, rgb: write_tif(
        path, np.where(HOLE, np.finfo("f4").min, rgb).astype("f4"), nodata=-3.402823e38
    ),
}


@pytest.mark.parametrize("how", NODATA)
def test_nodata_is_what_gdals_mask_says(rgb, tmp_path, how):
    with rasterio.open(path := NODATA[how](tmp_path / "a.tif", rgb)) as dataset:
        assert ((dataset.dataset_mask() == 0) == HOLE).all()
    assert (read(path)[1] == ~HOLE).all()


def test_every_transparent_entry_of_a_palette_is_nodata(tmp_path):
    entries = np.random.default_rng(0).integers(4, size=(30, 30), dtype=np.uint8)
    picture = Image.fromarray(entries)
    picture.putpalette([9, 9, 8, 0, 90, 0, 0, 0, 90, 90, 0, 0])
    picture.save(tmp_path / "a.png", transparency=bytes([255, 0, 255, 0]))
    assert (read(tmp_path / "a.png")[1] == (entries % 2 == 0)).all()


@pytest.mark.parametrize(("kind", "fill"), [("u1", 0), ("u1", 255), ("f4", -10000), ("i2", -32768)])
def test_an_undeclared_collar_is_the_same_as_a_declared_one(rgb_model, rgb, tmp_path, capsys, kind, fill):
    image = np.where(CORNER, fill, rgb.clip(max=254).astype(kind)).astype(kind)
    classes, _ = predict_tif(rgb_model, write_tif(tmp_path / "a.tif", image))
    assert f"constant value {fill} touches its edge" in capsys.readouterr().err and ((classes == 255) == CORNER).all()
    assert (classes == predict_tif(rgb_model, write_tif(tmp_path / "b.tif", image, nodata=fill))[0]).all()
    assert (classes == rgb_model.predict(image.transpose(1, 2, 0)).classes).all()


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([2048, 50]))
def test_a_collar_of_any_outline_is_found_and_black_inside_it_is_kept(seed, cells):
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((150, 200)) - np.array([75, 100])[:, None, None]
    outside = np.hypot(rows, columns) > 62 + 10 * np.sin(np.arctan2(rows, columns) * rng.integers(2, 6) + rng.random())
    image = rng.integers(30, 200, (150, 200, 3), np.uint8)
    image[outside | (np.hypot(rows, columns) < 20)] = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collar, "_MOST_CELLS", cells)
        assert (read(from_arrays(image))[1] == ~outside).all()


def test_a_jpegs_collar_is_found_despite_its_ringing(rgb, tmp_path):
    Image.fromarray(np.where(CORNER, 0, rgb).transpose(1, 2, 0)).save(tmp_path / "a.jpg", quality=85)
    valid = read(tmp_path / "a.jpg")[1]
    assert valid[CORNER].mean() < 0.02 and valid[~CORNER].all()


def test_a_burnt_out_roof_at_the_edge_is_no_collar(rgb):
    image = rgb.transpose(1, 2, 0).copy()
    image[:25, 100:150] = 255
    assert read(from_arrays(image))[1].all()


def test_nodata_can_be_given_or_denied(rgb_model, rgb, tmp_path, run):
    path = write_tif(tmp_path / "a.tif", np.where(HOLE, 255, np.where(CORNER, 0, rgb.clip(max=254))).astype("u1"))
    (tmp_path / "d.toml").write_text('[[predict]]\nfiles = "a.tif"\nnodata = 255')
    for words, expected in (
        ([path, "--nodata", "255"], HOLE | CORNER),
        ([tmp_path / "d.toml"], HOLE | CORNER),
        ([path, "--nodata", "none"], False),
    ):
        assert run("predict", rgb_model.path, *words, "--out", tmp_path / "out")[0] == 0
        assert ((read_tif(tmp_path / "out" / "a.classes.tif")[0] == 255) == expected).all()


def test_the_models_bands_settle_whether_a_blank_alpha_is_infrared(rgb, tmp_path):
    blank = write_tif(tmp_path / "a.tif", np.concatenate([rgb, 0 * rgb[:1]]), RGBA)
    values, valid = read(blank, bands=4)
    assert len(values) == 4 and valid.all()
    values, valid = read(blank, bands=3)
    assert len(values) == 3 and not valid.any()
    opaque = write_tif(tmp_path / "b.tif", np.concatenate([rgb, 0 * rgb[:1] + 255]), RGBA)
    assert len(read(opaque, bands=4)[0]) == 3


def test_reflectance_over_one_is_refused(rgb_model, rgb, tmp_path):
    with pytest.raises(newfound.NewfoundError, match=r"runs from .* to 1\.\d+, and ran from 0 to 255 in training"):
        predict_tif(rgb_model, write_tif(tmp_path / "a.tif", rgb.astype("f4") / rgb.max() * 1.3))


def test_an_offset_is_named_with_both_ranges(imagery, rgb, tmp_path, few_samples):
    scene = {
        "image": rgb.transpose(1, 2, 0).astype("u2") * 10 + 200,
        "labels": read_tif(imagery / "test_labels.tif")[0],
    }
    model = newfound.train(
        newfound.Dataset.from_arrays({"ground": 2, "tree": 5}, [scene]), steps=1, config=RASTER_CONFIG
    )
    paths = [write_tif(tmp_path / f"{offset}.tif", rgb.astype("u2") * 10 + offset) for offset in (200, 1200)]
    same, shifted = (
        [text for text in own.warnings if "runs from" in text]
        for own in newfound.predict(model, paths, tmp_path / "out")
    )
    assert not same and "and ran from" in shifted[0] and "Sentinel-2" in shifted[0]


@pytest.mark.parametrize("how", ["unit", "given"])
def test_a_height_in_feet_is_converted(raster_model, imagery, rgb, tmp_path, how):
    height = read_tif(imagery / "test_height.tif")
    write_tif(tmp_path / "a.tif", rgb)
    write_tif(tmp_path / "h.tif", height / 0.3048, lambda out: setattr(out, "units", ["ft" if how == "unit" else ""]))
    (tmp_path / "d.toml").write_text(
        '[[predict]]\nfiles = "a.tif"\nheight = "h.tif"\n' + 'crs = "+feet"' * (how == "given")
    )
    expected = raster_model.predict(np.concatenate([rgb, height]).transpose(1, 2, 0)).classes
    assert changed(predict_tif(raster_model, tmp_path / "d.toml")[0], expected) < 1e-3


def test_a_mostly_unknown_file_is_named_with_causes_in_the_summary(rgb_model, tmp_path, run):
    noise = np.random.default_rng(0).integers(1, 255, (3, 96, 96), np.uint8)
    status, out, err = run("predict", rgb_model.path, write_tif(tmp_path / "a.tif", noise), "--out", tmp_path / "out")
    assert status == 0 and "Mostly unknown: a.tif" in out and "likely causes" in out and "of it is unknown" in err


def test_an_esri_grid_is_a_raster(point_model, tmp_path):
    (tmp_path / "a.asc").write_text("NCOLS 4\nNROWS 2\nXLLCORNER 0\nYLLCORNER 0\nCELLSIZE 1\n1 2 3 4\n5 6 7 8\n")
    assert read(tmp_path / "a.asc")[0].tolist() == [[[1, 2, 3, 4], [5, 6, 7, 8]]]
    with pytest.raises(newfound.NewfoundError, match="a.asc: holds rasters"):
        newfound.predict(point_model, tmp_path / "a.asc", tmp_path / "out")


def test_withheld_points_are_carried_along_and_count_for_nothing(point_model, lidar, cloud, tmp_path):
    codes = np.array(laspy.read(lidar / "test.laz").classification)
    tanks = codes == 64
    path = write_las(tmp_path / "in" / "a.laz", cloud | {"withheld": tanks, "classification": codes})
    assert "class_64" not in newfound.info(path.parent)["classes"]
    assert newfound.evaluate(point_model, path)["count"] == (~tanks).sum()
    result = predict_las(point_model, path, set_classification=True, replace=[64])
    assert ((result.PredictedClassification == 255) == tanks).all() and (result.classification == codes).all()
    deleted = point_model.predict({name: values[~tanks] for name, values in cloud.items()})
    assert (result.PredictedClassification[~tanks] == deleted.classes).all()


def test_a_white_roof_or_dark_water_in_a_small_chip_is_no_collar(rgb):
    roof = rgb[:, :128, :128].transpose(1, 2, 0).clip(max=254)
    water = (roof * np.clip((np.arange(128) - 60) / 60, 0, 1)[:, None] ** 2).astype(np.uint8)
    roof[:30, :40] = 255
    assert read(from_arrays(roof))[1].all() and read(from_arrays(water))[1].all()


def test_an_arrays_nodata_can_be_given_or_denied(rgb_model, rgb):
    image = np.where(HOLE, 255, np.where(CORNER, 0, rgb.clip(max=254))).astype("u1").transpose(1, 2, 0)
    for nodata, expected in ((255, HOLE | CORNER), ("none", False)):
        assert ((rgb_model.predict(image, nodata=nodata).classes == 255) == expected).all()


def test_zeros_in_one_band_of_16_bits_are_a_collar_unless_things_stand_on_them(rgb, tmp_path):
    counts = rgb[:1].astype("u2") * 16
    assert (read(write_tif(tmp_path / "pan.tif", counts * ~CORNER))[1] == ~CORNER).all()
    assert read(write_tif(tmp_path / "heights.tif", counts * (HOLE | np.roll(HOLE, 90, 0))))[1].all()


def test_a_collar_inside_declared_nodata_is_found(rgb, tmp_path):
    image = np.pad(np.where(CORNER, 255, rgb.clip(max=254)).astype("u1"), ((0, 0), (20, 20), (20, 20)))
    assert (read(write_tif(tmp_path / "a.tif", image, nodata=0))[1] == np.pad(~CORNER, 20)).all()
