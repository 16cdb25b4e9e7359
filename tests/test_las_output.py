import json
import shutil
import struct
import subprocess

import laspy
import numpy as np
import pyproj
import pytest
from helpers import arrays_of, predict_las, subset, write_las
from laspy.vlrs.vlrlist import VLRList

import newfound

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


def with_laszip(path):
    return laspy.read(path, laz_backend=laspy.LazBackend.Laszip)


@pytest.mark.parametrize("point_format", range(11))
def test_laszip_decodes_every_field_of_every_point_format(point_model, cloud, tmp_path, point_format):
    """Random scanner channels and waveform fields are what lazrs 0.8 got wrong."""
    las = laspy.read(write_las(tmp_path / "plain.las", cloud, point_format))
    rng = np.random.default_rng(point_format)
    for field in las.point_format.dimensions:
        if field.name not in ("X", "Y", "Z", "withheld", *cloud):
            las[field.name] = rng.integers(0, min(field.max, 30_000), len(las), endpoint=True)
    las.write(tmp_path / "a.laz", laz_backend=laspy.LazBackend.Laszip)
    ours, theirs = predict_las(point_model, tmp_path / "a.laz"), with_laszip(tmp_path / "out" / "a.laz")
    assert theirs.points.array.tobytes() == ours.points.array.tobytes()
    for name in las.points.array.dtype.names:
        assert (theirs.points.array[name] == las.points.array[name]).all(), name
    assert (theirs.header.number_of_points_by_return == las.header.number_of_points_by_return).all()


WAVES = bytes(range(256)) * 5000


def waveforms(path):
    """The packets that the header points at."""
    data = path.read_bytes()
    (start,) = struct.unpack_from("<Q", data, 227)
    assert data[6] & 2 and struct.unpack_from("<HQ", data, start + 18) == (65535, len(WAVES))
    return data[start + 60 :][: len(WAVES)]


@pytest.mark.parametrize(
    ("point_format", "name", "widen"), [(4, "a.las", False), (5, "a.las", True), (9, "a.laz", False)]
)
def test_waveform_packets_are_carried_over(point_model, cloud, tmp_path, point_format, name, widen):
    data = bytearray((path := write_las(tmp_path / name, cloud, point_format)).read_bytes())
    data[6] |= 2
    struct.pack_into("<Q", data, 227, len(data))
    if point_format == 9:
        struct.pack_into("<QI", data, 235, len(data), 1)
    path.write_bytes(data + struct.pack("<H16sHQ32s", 0, b"LASF_Spec", 65535, len(WAVES), b"") + WAVES)
    result = predict_las(point_model, path, set_classification=widen)
    assert waveforms(tmp_path / "out" / name) == WAVES and len(result) == len(cloud["xyz"])


def test_a_waveform_file_goes_with_its_points(point_model, cloud, tmp_path):
    (tmp_path / "a.wdp").write_bytes(WAVES)
    predict_las(point_model, write_las(tmp_path / "a.las", cloud, 4))
    assert (tmp_path / "out" / "a.wdp").read_bytes() == WAVES


def test_widening_keeps_overlap_and_the_class_names(point_model, cloud, tmp_path):
    lookup, codes = struct.pack("<B15s", 3, b"Low_veg-1"), np.resize([2, 12, 1], len(cloud["xyz"]))
    edit = lambda las: las.header.vlrs.append(laspy.VLR("LASF_Spec", 0, "", lookup))  # noqa: E731
    path = write_las(tmp_path / "a.las", cloud | {"classification": codes}, 1, edit=edit)
    result = predict_las(point_model, path, set_classification=True)
    assert (np.array(result.overlap) == (codes == 12)).all() and lookup in (tmp_path / "out" / "a.las").read_bytes()


def test_las_1_0_and_a_latin_1_record_pass_through(point_model, cloud, tmp_path):
    edit = lambda las: las.header.vlrs.append(laspy.VLR("Societe", 1, "", b"abc"))  # noqa: E731
    expected = predict_las(point_model, path := write_las(tmp_path / "a.las", cloud, 1, edit=edit))
    data = bytearray(path.read_bytes().replace(b"Societe", name := "Société".encode("latin-1")))
    (start,) = struct.unpack_from("<I", data, 96)
    data[25], data[start:start] = 0, b"\xdd\xcc"
    struct.pack_into("<I", data, 96, start + 2)
    path.write_bytes(data)
    written = newfound.predict(point_model, path, tmp_path / "out")[0].outputs[0].read_bytes()
    assert written[25] == 0 and name in written and written.endswith(b"\xdd\xcc" + expected.points.array.tobytes())


def with_counts(path, legacy, count=None):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 107, legacy)
    if count is not None:
        struct.pack_into("<Q", data, 247, count)
    path.write_bytes(data)
    return path


def test_a_count_that_was_never_filled_in_is_found(point_model, cloud, tmp_path):
    count = len(cloud["xyz"])
    assert len(predict_las(point_model, with_counts(write_las(tmp_path / "a.las", cloud, 1), 0))) == count
    for name in ("b.las", "c.laz"):
        assert len(predict_las(point_model, with_counts(write_las(tmp_path / name, cloud, 6), count, 0))) == count


@pytest.mark.parametrize(
    ("name", "point_format", "claim"), [("a.las", 1, 99), ("a.laz", 1, 0), ("a.laz", 6, 0), ("a.laz", 6, 99)]
)
def test_a_count_that_would_lose_points_is_refused(point_model, cloud, tmp_path, name, point_format, claim):
    path = with_counts(write_las(tmp_path / name, cloud, point_format), claim, claim if point_format == 6 else None)
    with pytest.raises(newfound.NewfoundError, match=f"{name}: its header counts"):
        predict_las(point_model, path)


@pytest.mark.parametrize("scale", [np.nan, 0, np.inf])
def test_a_scale_that_gives_no_positions_is_refused(point_model, cloud, tmp_path, scale):
    data = bytearray((path := write_las(tmp_path / "a.las", cloud)).read_bytes())
    struct.pack_into("<d", data, 131, scale)
    path.write_bytes(data)
    with pytest.raises(newfound.NewfoundError, match="a.las: has scales"):
        predict_las(point_model, path)


def write_csv(path, cloud, *more_rows, **more_columns):
    columns = dict(zip("xyz", cloud["xyz"].T, strict=True)) | cloud | more_columns
    del columns["xyz"]
    rows = [columns, *zip(*(values.tolist() for values in columns.values()), strict=True), *more_rows]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path


@pytest.mark.parametrize("fill", [float(np.finfo("f4").min), -9999, 0, np.nan])
def test_a_row_of_fill_values_is_withheld_and_moves_no_other(point_model, cloud, tmp_path, fill):
    result = predict_las(point_model, write_csv(tmp_path / "a.csv", cloud, [fill, fill, fill, 5, 1, 1]))
    assert np.abs(result.xyz[:-1] - cloud["xyz"]).max() < 1e-4
    assert np.flatnonzero(result.withheld).tolist() == [len(cloud["xyz"])]


def test_positions_too_far_apart_for_las_are_kept_in_fields(point_model, cloud, tmp_path):
    xyz = cloud["xyz"] + np.resize([0, 900_000.0001], len(cloud["xyz"]))[:, None] * (1, 0, 0)
    result = predict_las(point_model, write_csv(tmp_path / "a.csv", cloud | {"xyz": xyz}))
    assert np.abs(result.source_x - xyz[:, 0]).max() < 1e-8 and np.abs(result.xyz - xyz).max() < 1e-3


def test_a_column_of_text_is_kept(point_model, cloud, tmp_path):
    notes = np.resize(["kerb", "", "égout"], len(cloud["xyz"]))
    result = predict_las(point_model, write_csv(tmp_path / "a.csv", cloud, note=notes))
    texts = json.loads(result.evlrs.get_by_id("newfound")[0].record_data)["note"]
    assert (np.array(texts)[result.note] == notes).all()
