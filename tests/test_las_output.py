import json
import shutil
import subprocess

import laspy
import numpy as np
import pyproj
import pytest
from helpers import arrays_of, predict_las, subset, write_las
from laspy.vlrs.vlrlist import VLRList

OURS = ["PredictedClassification", "ClosestKnownClass", "UnknownScore"]


@pytest.fixture(scope="module")
def cloud(lidar):
    whole = arrays_of(lidar / "test.laz")
    return subset(whole, whole["xyz"][:, 1] < whole["xyz"][:, 1].min() + 30)


def fill_everything(las):
    rng = np.random.default_rng(0)
    las.add_extra_dims(
        [laspy.ExtraBytesParams("range", "i2", "Scaled", [1.0], [0.5]), laspy.ExtraBytesParams("normal", "3f4")]
    )
    las.range, las.normal = rng.integers(0, 99, len(las)) / 2, rng.random((len(las), 3))
    for name in ("synthetic", "key_point", "scan_direction_flag", "edge_of_flight_line"):
        las[name] = rng.integers(0, 2, len(las))
    las.classification = rng.integers(0, 7, len(las))
    las.user_data, las.point_source_id = rng.integers(0, 255, (2, len(las)))
    las.header.vlrs.append(laspy.VLR("someone", 7, "theirs", b"\1\2\3"))
    las.header.system_identifier = "a scanner"
    if las.header.version.minor >= 4:
        las.evlrs = VLRList([laspy.VLR("someone", 8, "long", b"x" * 70_000)])


@pytest.mark.parametrize(("point_format", "suffix"), [(0, "las"), (1, "laz"), (3, "LAZ"), (6, "las"), (8, "laz")])
def test_every_field_and_record_is_kept(point_model, cloud, tmp_path, point_format, suffix):
    crs = pyproj.CRS.from_epsg(2154)
    path = write_las(tmp_path / f"a.{suffix}", cloud, point_format, crs, (0.002, 0.005, 0.001), fill_everything)
    given, result = laspy.read(path), predict_las(point_model, path)
    assert list(result.point_format.dimension_names) == [*given.point_format.dimension_names, *OURS]
    for name in given.points.array.dtype.names:
        assert (result.points.array[name] == given.points.array[name]).all(), name
    assert (np.array(result.range) == np.array(given.range)).all()
    for name in ("scales", "offsets", "mins", "maxs", "version", "system_identifier", "are_points_compressed"):
        assert np.all(getattr(result.header, name) == getattr(given.header, name)), name
    assert result.header.parse_crs() == crs
    assert result.header.vlrs.get_by_id("someone")[0].record_data == b"\1\2\3"
    assert [len(record.record_data) for record in result.evlrs or ()] == [70_000] * (point_format >= 6)


def test_predicting_an_output_replaces_our_fields(point_model, cloud, tmp_path):
    first = predict_las(point_model, write_las(tmp_path / "a.laz", cloud))
    first.add_extra_dim(laspy.ExtraBytesParams("later", "u2"))
    first.later, first.UnknownScore = np.arange(len(first)) % 999, np.zeros(len(first))
    first.write(tmp_path / "b.laz")
    second = predict_las(point_model, tmp_path / "b.laz")
    assert list(second.point_format.extra_dimension_names) == ["later", *OURS]
    assert (second.later == first.later).all() and second.UnknownScore.any()


@pytest.mark.parametrize(("point_format", "widened"), [(0, 6), (3, 7), (6, 6)])
def test_set_classification_fills_only_what_it_may(point_model, cloud, tmp_path, point_format, widened):
    path = write_las(tmp_path / "a.las", cloud, point_format, pyproj.CRS.from_epsg(2154), edit=fill_everything)
    given = laspy.read(path)
    result = predict_las(point_model, path, set_classification=True, replace=[4], false_alarms=0.3)
    delivered = np.array(given.classification)
    assert result.point_format.id == widened and result.header.parse_crs().to_epsg() == 2154
    assert (
        result.classification == np.where(np.isin(delivered, (0, 1, 4)), result.PredictedClassification, delivered)
    ).all()
    assert 254 in result.classification
    for name in ("X", "synthetic", "key_point", "withheld", "return_number", "user_data", "normal"):
        assert (np.array(result[name]) == np.array(given[name])).all(), name


def test_descriptions_spread_over_several_records_are_all_kept(point_model, cloud, tmp_path):
    path = write_las(tmp_path / "a.las", cloud, edit=fill_everything)
    given = laspy.read(path)
    (record,) = given.header.vlrs.extract("ExtraBytesVlr")
    given.header.vlrs.extend(laspy.VLR("LASF_Spec", 4, "", bytes(field)) for field in record.extra_bytes_structs)
    given.write(path)
    result = predict_las(point_model, path)
    assert list(result.point_format.extra_dimension_names) == ["range", "normal", *OURS]
    assert (result.normal == given.normal).all()


@pytest.mark.skipif(not shutil.which("pdal"), reason="needs PDAL")
@pytest.mark.parametrize("point_format", [1, 6])
def test_pdal_reads_every_field_and_the_crs(point_model, cloud, tmp_path, point_format):
    path = write_las(tmp_path / "a.laz", cloud, point_format, pyproj.CRS.from_epsg(2154), edit=fill_everything)
    result, written = predict_las(point_model, path, set_classification=True), tmp_path / "out" / "a.laz"
    seen = json.loads(subprocess.check_output(["pdal", "info", "--point", "77", written]))["points"]["point"]
    for name in (*OURS, "range", "Classification", "Intensity"):
        assert seen[name] == pytest.approx(
            float(np.array(result[name if name in OURS else name.lower()])[77]), rel=1e-5
        ), name
    assert "Lambert-93" in subprocess.check_output(["pdal", "info", "--metadata", written], text=True)
