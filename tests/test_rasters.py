"""The same image, as users really bring it, gets the same labels."""

import json
import shutil
import subprocess

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from helpers import GRID, predict_tif, read_tif, tagged, with_spec, write_tif
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine
from rasterio.enums import ColorInterp
from rasterio.warp import transform

import newfound
from newfound.core.classes import Labelling, parse_classes
from newfound.core.source import LabelFile, Source
from newfound.rasters.labels import open_labels
from newfound.rasters.opening import open_raster
from newfound.rasters.raster import Window
from newfound.rasters.upsampling import follow_edges, interpolate
from newfound.rasters.windows import _ramp, spans

RED, GREEN, BLUE, ALPHA = ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha


@pytest.fixture(scope="module")
def clean(rgb_model, rgb):
    return rgb_model.predict(rgb.transpose(1, 2, 0))


def test_bands_stored_blue_first_are_used_as_what_they_are(rgb_model, rgb, clean, tmp_path):
    classes, score = predict_tif(
        rgb_model, write_tif(tmp_path / "a.tif", rgb[::-1], tagged(BLUE, GREEN, RED), photometric="MINISBLACK")
    )
    assert (classes == clean.classes).all() and score == pytest.approx(clean.score, rel=1e-3)


def test_near_infrared_tagged_as_alpha_is_a_band(rgb, tmp_path):
    bands = np.concatenate([rgb, rgb[1:2] // 2])
    bands[3, :9] = 0
    with open_raster(Source("", (write_tif(tmp_path / "a.tif", bands, tagged(RED, GREEN, BLUE, ALPHA)),))) as raster:
        values, valid = raster.read(Window(0, 0, *raster.shape))
    assert (values == bands).all() and valid.all()


@pytest.mark.parametrize("how", ["value", "nan", "alpha", "mask"])
def test_nodata_is_255_and_never_unknown(rgb_model, rgb, clean, tmp_path, how):
    hole = np.zeros(rgb.shape[1:], bool)
    hole[:101, :150] = True
    alpha = np.where(hole, 0, 255).astype(np.uint8)
    bands, options = {
        "value": (np.where(hole, 0, rgb), {"nodata": 0}),
        "nan": (np.where(hole, np.nan, rgb).astype(np.float32), {}),
        "alpha": (np.concatenate([rgb, alpha[None]]), {"edit": tagged(RED, GREEN, BLUE, ALPHA)}),
        "mask": (rgb, {"edit": lambda dataset: dataset.write_mask(alpha)}),
    }[how]
    classes, score = predict_tif(rgb_model, write_tif(tmp_path / "a.tif", bands, **options))
    assert ((classes == 255) == hole).all() and (np.isnan(score) == hole).all()
    assert (classes != clean.classes)[~hole].mean() < 0.04


def test_scale_and_offset_are_applied(rgb_model, rgb, clean, tmp_path):
    def scaled(dataset):
        dataset.scales, dataset.offsets = [0.125] * 3, [100] * 3

    assert (
        predict_tif(rgb_model, write_tif(tmp_path / "a.tif", (rgb.astype(np.int16) - 100) * 8, scaled))[0]
        == clean.classes
    ).all()


@pytest.mark.parametrize("convert", [lambda rgb: rgb.astype(np.uint16) * 257, lambda rgb: rgb.astype(np.float32) / 255])
def test_a_range_far_from_trainings_is_named(rgb_model, rgb, tmp_path, convert):
    with pytest.raises(newfound.NewfoundError, match="ran from 0 to 255 in training"):
        predict_tif(rgb_model, write_tif(tmp_path / "a.tif", convert(rgb)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (33, 2), (257, 65)])
def test_any_size_is_labelled_throughout(rgb_model, rgb, tmp_path, shape):
    classes, score = predict_tif(rgb_model, write_tif(tmp_path / "a.tif", rgb[:, : shape[0], : shape[1]]))
    assert classes.shape == shape and np.isin(classes, (2, 5, 6, 11, 254)).all() and np.isfinite(score).all()


@given(st.integers(1, 5000), st.sampled_from([256, 512, 1024]))
def test_window_weights_sum_to_one_everywhere(size, tile):
    total = np.zeros(-(-size // 4))
    for span in spans(size, tile):
        assert span[0] % 32 == 0 and span[1] - span[0] <= tile
        total[span[0] // 4 : -(-span[1] // 4)] += _ramp(span, size, 4)
    assert total == pytest.approx(1)


def test_bfloat16_trains_and_agrees_with_float32(imagery, rgb_model, rgb, clean, monkeypatch, few_samples):
    monkeypatch.setattr("newfound.core.compute.has_bfloat16", lambda _: True)  # emulated, where there is none
    part = rgb.transpose(1, 2, 0)[:128, :128]
    halved = rgb_model.predict(part)
    trained = newfound.train(
        imagery / "rgb.toml", steps=1, config={"weights": "none", "training": {"crop": 32, "batch": 2}}
    )
    assert np.isfinite(trained.predict(part).score).all()
    monkeypatch.undo()
    assert (halved.classes != rgb_model.predict(part).classes).mean() < 0.01


def test_shifting_the_window_grid_leaves_no_seam(rgb_model, imagery):
    image = read_tif(imagery / "train_rgb.tif").transpose(1, 2, 0)
    whole, tiled = rgb_model.predict(image), with_spec(rgb_model, tile=384).predict(image)
    assert (whole.closest != tiled.closest).mean() < 0.01
    difference = whole.score - tiled.score
    steps = [np.abs(np.diff(difference, axis=axis)).mean(1 - axis).max() for axis in (0, 1)]  # along any row or column
    assert np.abs(difference).mean() < 0.03 and max(steps) < 0.02


@pytest.mark.parametrize(("top", "left"), [(1, 1), (14, 35)])
def test_labels_do_not_depend_on_where_a_scene_was_cut(rgb_model, rgb, clean, tmp_path, top, left):
    cut = write_tif(tmp_path / "a.tif", rgb[:, top:, left:], transform=GRID @ Affine.translation(left, top))
    (classes, score), inside = predict_tif(rgb_model, cut), np.s_[64:, 64:]
    assert (classes != clean.classes[top:, left:])[inside].mean() < 0.002
    assert np.median(np.abs(score - clean.score[top:, left:])[inside]) < 0.005


@given(st.floats(0, 2 * np.pi), st.floats(0.1, 0.8))
def test_classes_and_scores_change_at_the_pixel_where_the_colour_does(angle, contrast):
    rows, columns = np.indices((64, 64)) - 30.3
    truth = (rows * np.cos(angle) + columns * np.sin(angle) > 0) | (np.abs(columns - 15) < 2.5)  # a shore, and a road
    share = truth.reshape(16, 4, 16, 4).mean((1, 3), dtype=np.float32)
    sums, places = (
        np.dstack([1 - share, share, 3 * share, share**0]),
        ((np.arange(64) - 1.5) / 4).clip(0, 15).astype("f4"),
    )
    closest, score = np.zeros((64, 64), np.uint8), np.zeros((64, 64), np.float32)
    interpolate(sums, places, places, np.ones((64, 64), bool), closest, score)
    blurred = np.abs(score - 3 * truth).mean()
    follow_edges(
        sums,
        np.float32(contrast) * share[..., None],
        np.float32(contrast) * truth[None],
        places,
        places,
        0,
        closest,
        score,
    )
    assert (closest != truth).mean() < 0.004 and np.abs(score - 3 * truth).mean() < 0.7 * blurred


@pytest.mark.parametrize("grid", [GRID @ Affine.rotation(30), GRID @ Affine.scale(1, -1), GRID @ Affine.scale(1, 1.05)])
def test_the_full_transform_is_kept(rgb_model, rgb, tmp_path, grid):
    predict_tif(rgb_model, write_tif(tmp_path / "a.tif", rgb, transform=grid))
    for name in ("a.classes.tif", "a.score.tif"):
        with rasterio.open(tmp_path / "out" / name) as result:
            assert result.transform.almost_equals(grid) and result.crs.to_epsg() == 32631


def test_a_world_file_georeferences_a_png(rgb_model, rgb, tmp_path):
    from PIL import Image

    Image.fromarray(rgb.transpose(1, 2, 0)).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("0.25\n0\n0\n-0.25\n500000.125\n5399999.875\n")
    predict_tif(rgb_model, tmp_path / "a.png")
    with rasterio.open(tmp_path / "out" / "a.classes.tif") as result:
        assert result.transform == GRID


def test_another_pixel_size_is_resampled_and_written_on_the_inputs_grid(rgb_model, rgb, clean, tmp_path):
    finer = write_tif(tmp_path / "a.tif", rgb.repeat(2, 1).repeat(3, 2), transform=GRID @ Affine.scale(1 / 3, 1 / 2))
    classes, _ = predict_tif(rgb_model, finer)
    assert (classes != clean.classes.repeat(2, 0).repeat(3, 1)).mean() < 0.02


def test_band_files_and_a_height_on_another_grid_are_stacked(raster_model, imagery, rgb, tmp_path):
    height = read_tif(imagery / "test_height.tif")
    for name, band in zip("rgb", rgb, strict=True):
        write_tif(tmp_path / f"tile_{name}.tif", band[None])
    write_tif(
        tmp_path / "ndsm.tif", np.pad(height, ((0, 0), (8, 8), (4, 4))), transform=GRID @ Affine.translation(-4, -8)
    )
    (tmp_path / "d.toml").write_text('[[predict]]\nbands = ["*_r.tif", "*_g.tif", "*_b.tif"]\nheight = "ndsm.tif"')
    expected = raster_model.predict(np.concatenate([rgb, height]).transpose(1, 2, 0))
    assert (predict_tif(raster_model, tmp_path / "d.toml")[0] != expected.classes).mean() < 1e-3


@pytest.mark.skipif(not shutil.which("gdalinfo"), reason="needs GDAL's programs")
def test_gdalinfo_sees_the_grid_colours_names_and_nodata(rgb_model, rgb, tmp_path):
    predict_tif(rgb_model, write_tif(tmp_path / "a.tif", rgb))
    seen = json.loads(subprocess.check_output(["gdalinfo", "-json", tmp_path / "out" / "a.classes.tif"]))
    (band,) = seen["bands"]
    assert seen["geoTransform"] == list(GRID.to_gdal()) and "32631" in seen["coordinateSystem"]["wkt"]
    assert (band["noDataValue"], band["categories"][6], band["categories"][254]) == (255, "building", "unknown")
    assert (
        band["colorTable"]["entries"][254] == [255, 20, 147, 255] and band["overviews"] and band["block"] == [256, 256]
    )


CODES = np.zeros((40, 60), np.uint8)
CODES[4:20, 8:40], CODES[8:12, 12:20] = 1, 2
PALETTE = np.array([[9, 9, 9], [0, 200, 0], [0, 0, 255]], np.uint8)


def polygons(path, crs="EPSG:32631", values=("Field", "pond")):
    boxes = [
        shapely.box(*GRID @ (left, bottom), *GRID @ (right, top))
        for left, top, right, bottom in ((8, 4, 40, 20), (12, 8, 20, 12))
    ]
    boxes = shapely.transform(boxes, lambda x, y: transform("EPSG:32631", crs, x, y), interleaved=False)
    pyogrio.raw.write(
        path, shapely.to_wkb(boxes[::-1]), [np.array(values[::-1])], ["Kind"], crs=crs, geometry_type="Polygon"
    )
    return path


LABELS = {
    "codes": lambda folder: write_tif(folder / "m.tif", CODES[None]),
    "finer, wider": lambda folder: write_tif(
        folder / "m.tif",
        np.pad(CODES, 5).repeat(2, 0).repeat(2, 1)[None],
        transform=GRID @ Affine.translation(-5, -5) @ Affine.scale(0.5),
    ),
    "smaller": lambda folder: write_tif(
        folder / "m.tif", CODES[None, 2:30, 3:50], transform=GRID @ Affine.translation(3, 2)
    ),
    "rgb": lambda folder: write_tif(folder / "m.tif", PALETTE[CODES].transpose(2, 0, 1)),
    "palette": lambda folder: write_tif(
        folder / "m.tif",
        2 - CODES[None],
        lambda out: out.write_colormap(1, dict(enumerate(map(tuple, PALETTE[::-1].tolist())))),
    ),
    "geopackage": lambda folder: polygons(folder / "m.gpkg"),
    "geojson in degrees": lambda folder: polygons(folder / "m.geojson", "EPSG:4326"),
    "shapefile of codes": lambda folder: polygons(folder / "m.shp", values=(1.0, 2.0)),
}


@pytest.mark.parametrize("form", LABELS)
def test_every_form_of_labels_gives_the_same_targets(tmp_path, form):
    classes = parse_classes({"field": [1, "#00c800"], "pond": [2, "#0000FF"]})
    source = Source(
        "", (write_tif(tmp_path / "a.tif", CODES[None]),), labels=(LabelFile(LABELS[form](tmp_path), "kind"),)
    )
    with open_raster(source) as raster, open_labels(source, raster, Labelling.of(classes, classes)) as labels:
        assert (labels.read(Window(0, 0, 60, 40)) == CODES.astype(int) - 1).all()
        assert labels.unmatched == ({"#090909": (CODES == 0).sum()} if form in ("rgb", "palette") else {})


def test_a_header_that_claims_an_absurd_size_is_refused(tmp_path):
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="900000" rasterYSize="900000"><VRTRasterBand dataType="Byte"/></VRTDataset>'
    )
    with pytest.raises(newfound.NewfoundError, match="900,000 x 900,000"):
        newfound.info(tmp_path / "a.vrt")


@pytest.mark.parametrize(("suffix", "driver"), [("tif", "GTiff"), ("jpg", "JPEG"), ("png", "PNG")])
def test_a_truncated_raster_is_named_and_leaves_no_output(rgb_model, rgb, tmp_path, suffix, driver):
    path = write_tif(tmp_path / f"a.{suffix}", rgb, driver=driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(newfound.NewfoundError, match=f"a.{suffix}: cannot be read"):
        predict_tif(rgb_model, path)
    assert not list(tmp_path.glob("out/*.tif"))
