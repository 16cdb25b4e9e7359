"""Coordinates are read as their makers meant them, and results lie where their inputs do."""

import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

import laspy
import numpy as np
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from helpers import (
    GRID,
    changed,
    geotiff_keys,
    name_findings,
    predict_las,
    predict_tif,
    read_findings,
    subset,
    write_las,
    write_tif,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import newfound
from newfound.core.georeference import georeference, read_prj
from newfound.core.source import Source
from newfound.rasters.opening import open_raster
from newfound.rasters.raster import Window

US_FOOT, FOOT = 1200 / 3937, 0.3048
UTM = pyproj.CRS.from_epsg(32631)
FEW = {"xyz": np.array([[980_000.0, 200_000, 10], [980_050, 200_020, 30]])}
KEYS = {
    "user-defined projection": (
        {1024: 1, 2048: 4269, 3072: 32767, 3074: 32767, 3075: 8, 3076: 9003, 4099: 9003},
        US_FOOT,
        US_FOOT,
    ),
    "unit over a metric code": ({1024: 1, 3072: 26910, 3076: 9003, 4099: 9003}, US_FOOT, US_FOOT),
    "metres over a code in feet": ({1024: 1, 3072: 2263, 3076: 9001}, 1, 1),
    "height system in feet": ({1024: 1, 3072: 26910, 4096: 6360}, 1, US_FOOT),
    "unit over a height system": ({1024: 1, 3072: 26910, 4096: 5703, 4099: 9002}, 1, FOOT),
    "projection by its code": ({1024: 1, 2048: 4269, 3072: 32767, 3074: 16010, 3076: 9002}, FOOT, FOOT),
    "no model type": ({3072: 2263}, US_FOOT, US_FOOT),
    "wrong model type": ({1024: 2, 2048: 4269, 3072: 2263}, US_FOOT, US_FOOT),
    "a datum and a unit": ({1024: 1, 2048: 4269, 3076: 9002}, FOOT, FOOT),
}


@pytest.mark.parametrize("case", KEYS)
def test_every_geotiff_key_counts_in_the_input_and_in_the_output(point_model, cloud, tmp_path, case):
    keys, across, up = KEYS[case]
    path = write_las(tmp_path / "a.laz", subset(cloud, slice(2)) | FEW, 1, edit=geotiff_keys(keys))
    assert newfound.info(path)["metres_per_unit"] == pytest.approx([across, across, up], rel=1e-9)
    written = predict_las(point_model, path, set_classification=True).header.vlrs.get("WktCoordinateSystemVlr")
    axes = pyproj.CRS(written[0].string).axis_info
    assert [axes[0].unit_conversion_factor, axes[-1].unit_conversion_factor] == pytest.approx([across, up], rel=1e-9)


def test_widening_keeps_the_height_system(point_model, cloud, tmp_path):
    path = write_las(tmp_path / "a.laz", subset(cloud, slice(2)) | FEW, 1, edit=geotiff_keys({3072: 2263, 4096: 6360}))
    assert predict_las(point_model, path, set_classification=True).header.parse_crs().to_epsg() == 8767


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdal"), reason="needs PDAL")
@pytest.mark.parametrize("case", list(KEYS)[1:4] + ["projection by its code"])
@pytest.mark.parametrize("options", [{}, {"set_classification": True}, {"crs": "+metres"}])
def test_pdal_puts_the_input_and_the_output_in_the_same_place(point_model, cloud, tmp_path, case, options):
    def seen(path):
        metadata = json.loads(subprocess.check_output(["pdal", "info", "--metadata", path]))["metadata"]
        crs = pyproj.CRS(metadata["srs"]["horizontal"])
        place = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*FEW["xyz"][0, :2])
        return [crs.axis_info[0].unit_conversion_factor, *place]

    path = write_las(tmp_path / "a.laz", subset(cloud, slice(2)) | FEW, 1, edit=geotiff_keys(KEYS[case][0]))
    predict_las(point_model, path, **options)
    assert seen(tmp_path / "out" / "a.laz") == pytest.approx(seen(path))
    assert newfound.info(path)["metres_per_unit"][0] == pytest.approx(seen(path)[0])


def with_record(user, number, text, extended=False):
    def edit(las):
        las.evlrs = laspy.vlrs.vlrlist.VLRList()
        (las.evlrs if extended else las.header.vlrs).append(laspy.VLR(user, number, "", text.encode() + b"\0"))

    return edit


IN_FEET = pyproj.CRS.from_epsg(2263)


@pytest.mark.parametrize(
    "edit",
    [
        with_record("liblas", 2112, IN_FEET.to_wkt("WKT1_GDAL")),
        with_record("LASF_Projection", 2112, IN_FEET.to_wkt("WKT1_ESRI"), extended=True),
        with_record("LASF_Projection", 4224, IN_FEET.to_wkt()),
        with_record("PDAL", 4225, IN_FEET.to_json()),
        None,
    ],
)
def test_wkt_is_found_wherever_writers_put_it(tmp_path, edit):
    if edit is None:
        (tmp_path / "a.PRJ").write_text(IN_FEET.to_wkt("WKT1_ESRI"))
    assert newfound.info(write_las(tmp_path / "a.laz", FEW, edit=edit))["metres_per_unit"] == pytest.approx(
        [US_FOOT] * 3
    )


BROKEN = f'COMPD_CS["Projected",{IN_FEET.to_wkt("WKT1_GDAL")}],{pyproj.CRS(6360).to_wkt("WKT1_GDAL")}]'


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (with_record("LASF_Projection", 2112, BROKEN), "cannot be read"),
        (geotiff_keys({1024: 1, 3072: 12345}), "no EPSG:12345"),
        (geotiff_keys({1024: 2, 2048: 4326}), "cannot be the degrees"),
    ],
)
def test_an_unusable_crs_is_an_error_that_crs_settles(point_model, cloud, clean, tmp_path, edit, cause):
    xyz = (cloud["xyz"] - cloud["xyz"].min(axis=0)) / US_FOOT + FEW["xyz"][0]
    path = write_las(tmp_path / "a.laz", cloud | {"xyz": xyz}, scales=[1e-4] * 3, edit=edit)
    with pytest.raises(newfound.NewfoundError, match=f"a.laz: .*{cause}.*--crs"):
        predict_las(point_model, path)
    result = predict_las(point_model, path, crs="EPSG:2263")
    assert changed(result.PredictedClassification, clean.classes) < 0.01 and result.header.parse_crs() == IN_FEET


def test_a_given_crs_leaves_a_file_that_states_another_alone(point_model, cloud, tmp_path, capsys):
    path = write_las(tmp_path / "a.laz", subset(cloud, slice(99)), crs=UTM)
    assert predict_las(point_model, path, crs="EPSG:2263").header.parse_crs() == UTM
    assert "states its own coordinate system" in capsys.readouterr().err


@given(st.floats(-170, 170), st.floats(15, 84))
def test_mercators_stretch_is_the_secant_of_the_latitude(longitude, latitude):
    at = (*pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform(longitude, latitude), 0)
    expected = np.cos(np.radians(latitude))
    assert georeference("", pyproj.CRS(3857), None, at).metres == pytest.approx((expected, expected, 1), rel=0.007)


def test_local_coordinates_under_a_borrowed_crs_are_not_stretched():
    assert georeference("", pyproj.CRS(2154), None, (10, 20, 0)).metres == (1, 1, 1)


def moved(cloud, code):
    to = pyproj.Transformer.from_crs(UTM.to_3d(), pyproj.CRS(code).to_3d(), always_xy=True)
    return cloud | {"xyz": np.column_stack(to.transform(*cloud["xyz"].T))}


@pytest.mark.parametrize("code", [3857, 4978])
def test_mercator_and_geocentric_clouds_get_the_same_labels_and_findings(
    point_model, cloud, clean, lidar, tmp_path, code
):
    edit = with_record("LASF_Projection", 2112, pyproj.CRS(code).to_wkt())
    path = write_las(tmp_path / "a.laz", moved(cloud, code), scales=[1e-4] * 3, edit=edit)
    newfound.discover(point_model, [lidar / "test.laz", path], tmp_path / "out")
    result = laspy.read(next((tmp_path / "out").rglob("a.laz")))
    assert changed(result.PredictedClassification, clean.classes) < 0.03
    assert (result.xyz == laspy.read(path).xyz).all() and result.header.parse_crs().to_epsg() == code
    ours, plain = (
        next(
            row for row in sorted(read_findings(tmp_path / "out"), key=lambda row: -row["size"]) if name in row["file"]
        )
        for name in ("a.laz", "test.laz")
    )
    assert ours["size"] == pytest.approx(plain["size"], rel=0.1) and ours["shape"].intersects(plain["shape"].centroid)


def test_degrees_without_a_crs_are_named_and_then_keep_their_positions(point_model, cloud, clean, tmp_path):
    in_degrees = moved(cloud, 4326)
    table = np.column_stack(list(in_degrees.values()))
    np.savetxt(tmp_path / "a.csv", table, "%.10f", ",", header="x,y,z," + ",".join(list(cloud)[1:]))
    for path in (tmp_path / "a.csv", write_las(tmp_path / "b.laz", in_degrees, scales=(1e-9, 1e-9, 0.01))):
        with pytest.raises(newfound.NewfoundError, match="look like degrees.*EPSG:4326"):
            predict_las(point_model, path)
        result = predict_las(point_model, path, crs="EPSG:4326")
        assert (
            np.abs(result.xyz - in_degrees["xyz"])[:, :2].max() < 1e-9 and result.header.parse_crs().to_epsg() == 4326
        )
        assert changed(result.PredictedClassification, clean.classes) < 0.03
    assert newfound.info(tmp_path / "a.csv", crs="metres")["metres_per_unit"] == [1, 1, 1]


@pytest.mark.parametrize(("per_unit", "crs", "option"), [((1, 1, FOOT), UTM, "+feet"), (FOOT, None, "feet")])
def test_feet_that_pass_for_metres_are_refused_with_the_option(
    point_model, cloud, clean, tmp_path, per_unit, crs, option
):
    path = write_las(tmp_path / "a.laz", cloud | {"xyz": cloud["xyz"] / per_unit}, crs=crs, scales=[1e-4] * 3)
    with pytest.raises(newfound.NewfoundError, match=rf"a.laz: .* may be in feet.*`\{option}`".replace(r"\f", "f")):
        predict_las(point_model, path)
    assert not (tmp_path / "out" / "a.laz").exists()
    assert changed(predict_las(point_model, path, crs=option).PredictedClassification, clean.classes) < 0.01
    assert newfound.info(tmp_path / "out" / "a.laz")["metres_per_unit"][2] == FOOT
    assert newfound.predict(point_model, path, tmp_path / "out", crs="+metres")[0].unknown > 0.2


def test_the_dataset_file_gives_a_crs_to_all_or_to_one_entry(point_model, cloud, clean, tmp_path):
    for name, unit in (("a", FOOT), ("b", 0.001)):
        write_las(
            tmp_path / f"{name}.laz", cloud | {"xyz": (cloud["xyz"] - cloud["xyz"][0]) / unit}, scales=[1e-4 / unit] * 3
        )
    (tmp_path / "d.toml").write_text(
        'crs = "feet"\n[[predict]]\nfiles = "a.laz"\n[[predict]]\nfiles = "b.laz"\ncrs = "mm"'
    )
    for name in "ab":
        summary = next(
            own for own in newfound.predict(point_model, tmp_path / "d.toml", tmp_path / "out") if name in own.name[0]
        )
        assert summary.unknown == pytest.approx((clean.classes == 254).mean(), abs=0.02)


def test_findings_of_files_with_real_coordinates_are_never_moved(point_model, cloud, tmp_path):
    for name, shift, crs in (("a", 0, UTM), ("b", 500, None), ("c", -9000, None)):
        write_las(tmp_path / "in" / f"{name}.laz", cloud | {"xyz": cloud["xyz"] + (shift, shift, 0)}, crs=crs)
    newfound.discover(point_model, tmp_path / "in", tmp_path / "out")
    assert {row["file"] for row in read_findings(tmp_path / "out")} == {"a.laz", "b.laz", "c.laz"}
    for row in read_findings(tmp_path / "out"):
        header = laspy.read(tmp_path / "in" / row["file"]).header
        assert shapely.box(*header.mins[:2], *header.maxs[:2]).contains(row["shape"].centroid)


def test_a_crs_given_later_reaches_the_layer_and_learning(point_model, cloud, tmp_path, few_samples):
    path = write_las(tmp_path / "a.laz", cloud)
    newfound.discover(point_model, path, tmp_path / "out")
    name_findings(tmp_path / "out")
    newfound.discover(point_model, path, tmp_path / "out", crs="EPSG:32631")
    assert pyogrio.read_info(tmp_path / "out" / "findings.gpkg", layer="findings")["crs"] == "EPSG:32631"
    assert [row["id"] for row in read_findings(tmp_path / "out") if row["label"]] == [1]
    path = write_las(tmp_path / "b.laz", moved(cloud, 4326), scales=(1e-9, 1e-9, 0.01))
    newfound.discover(point_model, path, tmp_path / "degrees", crs="EPSG:4326")
    name_findings(tmp_path / "degrees")
    assert newfound.learn(point_model, tmp_path / "degrees", steps=1)[0].classes[-1].name == "tank"


def test_stored_decisions_survive_a_new_discover_and_are_moved_back(tmp_path, few_samples):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "format-1", tmp_path / "f")
    (before,) = (row for row in read_findings(folder) if row["id"] == 1)
    with sqlite3.connect(folder / "findings.gpkg") as db:
        assert db.execute("SELECT value FROM newfound_about WHERE key = 'format'").fetchone() == ("1",)
    survey = (folder / "tanks.laz").rename(tmp_path / "tanks.laz")
    newfound.discover(folder / "points.safetensors", survey, folder)
    (after,) = (row for row in read_findings(folder) if row["id"] == 1)
    assert after["label"] == before["label"] == "storage tank" and after["shape"].contains(before["shape"].centroid)
    assert newfound.learn(folder / "points.safetensors", folder, steps=1)[0].classes[-1].name == "storage tank"


def test_a_mercator_raster_is_resampled_by_its_ground_size(rgb_model, rgb, tmp_path):
    corner = rasterio.Affine.translation(
        32 * 104_529, -32 * 525_825
    )  # at 60° north, and cells start there as in an array
    grid = rasterio.Affine.scale(0.4992, -0.4992) @ corner
    path = write_tif(tmp_path / "a.tif", rgb, crs="EPSG:3857", transform=grid)
    assert newfound.info(path)["pixel_metres"] == pytest.approx((0.25, 0.25), rel=0.005)
    assert (predict_tif(rgb_model, path)[0] == rgb_model.predict(rgb.transpose(1, 2, 0)).classes).all()
    older = rgb_model.with_card(spec=rgb_model.card.spec | {"pixel_size": 0.4992, "ground_metres": False})
    assert (predict_tif(older, path)[0] == rgb_model.predict(rgb.transpose(1, 2, 0)).classes).all()


@pytest.mark.parametrize("how", ["prj", "given", "side file"])
def test_a_rasters_crs_reaches_its_outputs_from_wherever_it_is(rgb_model, rgb, tmp_path, how):
    crs = rasterio.CRS.from_user_input("+proj=eqearth +lon_0=12 +datum=WGS84" if how == "side file" else UTM)
    if how == "side file":
        path = write_tif(tmp_path / "a.tif", rgb, crs=crs)
        assert (tmp_path / "a.tif.aux.xml").exists()
    else:
        Image.fromarray(rgb.transpose(1, 2, 0)).save(path := tmp_path / "a.jpg")
        (tmp_path / "a.jgw").write_text("0.25\n0\n0\n-0.25\n500000.125\n5399999.875\n")
    if how == "prj":
        (tmp_path / "a.prj").write_text(UTM.to_wkt("WKT1_ESRI"))
    (summary,) = newfound.predict(rgb_model, path, tmp_path / "out", crs="EPSG:32631" if how == "given" else None)
    for output in summary.outputs[:2]:
        with rasterio.open(output) as written:
            assert written.crs == crs and written.transform == GRID
    assert not list((tmp_path / "out").glob(".*partial*"))


def write_photo(path, pixels, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_read_as_pillow_shows_it_and_lies_where_a_gis_does(rgb, tmp_path, orientation, suffix):
    path = write_photo(tmp_path / f"a.{suffix}", rgb[:, :40, :64].transpose(1, 2, 0), orientation)
    shown, stored = np.array(ImageOps.exif_transpose(Image.open(path))), np.array(Image.open(path))
    with open_raster(Source("", (path,))) as raster:
        assert raster.shape == shown.shape[:2]
        values, _ = raster.read(Window(3, 5, 20, 30))
        x, y = raster.grid.to_map @ (3.5, 5.5)
    assert np.abs(values.transpose(1, 2, 0) - shown[5:35, 3:23]).max() <= (suffix == "jpg") * 8
    assert (stored[int(-y), int(x)] == shown[5, 3]).all()


@pytest.mark.parametrize(("orientation", "turns", "mask_turns"), [(3, 2, 0), (6, 1, 0), (6, 1, 1)])
def test_a_turned_photo_scores_as_the_upright_one(rgb_model, imagery, rgb, tmp_path, orientation, turns, mask_turns):
    pixels, codes = rgb[:, :200].transpose(1, 2, 0), np.array(Image.open(imagery / "test_labels.tif"))[:200]
    figures = []
    for name, own, tag, mask in (("a", 0, 1, 0), ("b", turns, orientation, mask_turns)):
        write_photo(tmp_path / f"{name}.png", np.rot90(pixels, own), tag)
        Image.fromarray(np.rot90(codes, mask)).save(tmp_path / f"{name}-mask.png")
        (tmp_path / "d.toml").write_text(
            f'[classes]\nground = 2\ntree = 5\n[[test]]\nfiles = "{name}.png"\nlabels = "{name}-mask.png"'
        )
        figures.append(newfound.evaluate(rgb_model, tmp_path / "d.toml")["classes"])
    assert figures[0] == figures[1]


def both(*edits):
    return lambda las: [edit(las) for edit in edits]


def with_wkt(text):
    return with_record("LASF_Projection", 2112, text)


@pytest.mark.parametrize(
    ("edit", "across", "up"),
    [
        (geotiff_keys({4096: 6360}), US_FOOT, US_FOOT),
        (geotiff_keys({1024: 1, 3072: 2263, 3076: 9102}), US_FOOT, US_FOOT),
        (both(geotiff_keys({2048: 4269}), with_wkt(IN_FEET.to_wkt("WKT1_GDAL"))), US_FOOT, US_FOOT),
    ],
)
def test_keys_that_say_little_or_nonsense_leave_the_rest_its_say(tmp_path, edit, across, up):
    path = write_las(tmp_path / "a.laz", FEW, 1, edit=edit)
    assert newfound.info(path)["metres_per_unit"] == pytest.approx([across, across, up], rel=1e-9)


def test_a_unit_key_does_not_stand_in_for_unreadable_wkt(tmp_path):
    path = write_las(tmp_path / "a.laz", FEW, 1, edit=both(geotiff_keys({4099: 9001}), with_wkt(BROKEN)))
    with pytest.raises(newfound.NewfoundError, match="cannot be read.*--crs"):
        newfound.info(path)


@pytest.mark.parametrize(("unit", "code", "metres"), [("+feet", 9002, FOOT), ("+us-feet", 9003, US_FOOT)])
def test_a_given_height_unit_is_in_the_keys_of_an_old_las(point_model, cloud, tmp_path, unit, code, metres):
    path = write_las(tmp_path / "a.las", subset(cloud, slice(2)), 1, edit=geotiff_keys({1024: 1, 3072: 32631}))
    (directory,) = predict_las(point_model, path, crs=unit).header.vlrs.get("GeoKeyDirectoryVlr")
    assert {key.id: key.value_offset for key in directory.geo_keys}.items() >= {3072: 32631, 4099: code}.items()
    assert newfound.info(tmp_path / "out" / "a.las")["metres_per_unit"] == pytest.approx([1, 1, metres], rel=1e-9)


@pytest.mark.parametrize("old", ["''", UTM.to_wkt("WKT1_GDAL")])
def test_widening_replaces_wkt_that_says_less_than_the_keys(point_model, cloud, tmp_path, old):
    edit = both(geotiff_keys({1024: 1, 3072: 32631, 4096: 6360}), with_wkt(old))
    path = write_las(tmp_path / "a.laz", subset(cloud, slice(2)), 1, edit=edit)
    (written,) = predict_las(point_model, path, set_classification=True).header.vlrs.get("WktCoordinateSystemVlr")
    assert [part.to_epsg() for part in pyproj.CRS(written.string).sub_crs_list] == [32631, 6360]


@pytest.mark.parametrize("crs", ["EPSG:2263+feet", "feet"])
def test_a_stated_crs_gives_way_only_to_force(tmp_path, capsys, crs):
    path = write_las(tmp_path / "a.laz", FEW, crs=UTM)
    assert newfound.info(path, crs=crs)["metres_per_unit"] == [1, 1, 1]
    assert "put `force:` before" in capsys.readouterr().err
    assert newfound.info(path, crs=f"force:{crs}")["metres_per_unit"] == pytest.approx([FOOT] * 3, rel=1e-5)


def test_force_overrules_a_rasters_crs(tmp_path):
    path = write_tif(tmp_path / "a.tif", np.full((3, 8, 8), 9, np.uint8))
    assert newfound.info(path, crs="force:feet")["pixel_metres"] == pytest.approx((0.25 * FOOT,) * 2)


def test_degrees_are_named_however_far_apart_the_sites_are(cloud, tmp_path):
    xyz = moved(cloud, 4326)["xyz"]
    xyz[::2, 0] += 5
    np.savetxt(tmp_path / "a.csv", xyz, "%.8f", ",", header="x,y,z")
    with pytest.raises(newfound.NewfoundError, match="look like degrees"):
        newfound.info(tmp_path / "a.csv")
    x, y = np.indices((30, 30)).reshape(2, -1)
    np.savetxt(tmp_path / "steep.xyz", np.column_stack([x, y, 3 * x]))
    assert newfound.info(tmp_path / "steep.xyz")["metres_per_unit"] == [1, 1, 1]


def test_a_prj_in_arcinfos_keywords_is_read(tmp_path):
    np.savetxt(tmp_path / "a.xyz", FEW["xyz"])
    (tmp_path / "a.prj").write_text("Projection    UTM\nZone    31\nDatum    WGS84\nUnits    METERS\nParameters\n")
    assert newfound.info(tmp_path / "a.xyz")["metres_per_unit"] == [1, 1, 1]
    assert read_prj(tmp_path / "a.xyz").to_epsg() == 32631
