import struct
import sys

import laspy
import numpy as np
import pytest
from helpers import arrays_of, predict_las, write_las
from hypothesis import given
from hypothesis import strategies as st

import newfound
from newfound.core.source import Source
from newfound.points.formats import open_cloud

TABLE = np.array(
    [[636110.25, 849345.5, 512.125, 70], [636102.75, 849346.0, 511.5, 81], [636125.5, 849240.25, -8.25, 9]]
)
CLEAN = "x,y,z,intensity\n" + "".join(f"{x},{y},{z},{i:.0f}\n" for x, y, z, i in TABLE)
BODY = CLEAN.split("\n", 1)[1]


def read(path, *names):
    (chunk,) = open_cloud(Source("", (path,))).chunks()
    return np.column_stack([chunk[name] for name in names or ("x", "y", "z", "intensity")])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CLEAN),
        ("A.CSV", CLEAN.upper()),
        ("a.csv", CLEAN.replace(",", ";").replace(".", ",")),
        ("a.txt", CLEAN.replace(",", "\t")),
        ("a.txt", CLEAN.replace(",", "\t").replace(".", ",")),
        ("a.csv", CLEAN.replace(",", ", ")),
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", 'Survey of 3, 4 and 5 May, "north"\n\n' + CLEAN.replace("\n", "\n\n") + ",,,\n"),
        ("a.csv", '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1]),
        ("a.csv", CLEAN.replace("\n", ",\n")),
        ("a.csv", CLEAN.replace("x,y,z", "Easting (m),Northing (m),Elevation (m)")),
        ("a.xyz", "//X Y Z Intensity\n3\n" + BODY.replace(",", " ")),
        ("a.xyz", "# x y z intensity\n" + BODY.replace(",", "   ")),
        ("a.xyz", BODY.replace(",", " ").replace(".", ",")),
        ("a.xyz", BODY),
        ("a.csv", CLEAN.replace("intensity", "intensity\nm,m,m,-")),
        ("a.pts", "2\n" + BODY.replace(",", " ").replace("81\n", "81\n1\n")),
    ],
)
def test_text_as_people_save_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert (read(tmp_path / name) == TABLE).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(".", ","), "decimal commas"),
        (BODY.replace(".", ","), "decimal commas"),
        (CLEAN.replace("511.5", "5l1.5"), "line 3 has '5l1.5' for z"),
        (BODY.replace("511.5", "5l1.5"), "line 2 has '5l1.5' for z"),
        (CLEAN.replace("x,y,z", "lat,lon,z"), "lacks x, y or z"),
        ("1,5.5,6.5,7.5\n2,5.6,6.1,7.2\n3,5.1,6.0,7.7\n", "counts the points"),
        ("nothing to see\n", "three numbers"),
    ],
)
def test_ambiguous_text_gets_a_message_naming_the_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(newfound.NewfoundError, match=cause):
        read(tmp_path / "a.csv")


def write_ply(path, records, style):
    types = {"<f8": "double", "|u1": "uchar", "<u2": "ushort"}
    lines = [f"property {types[records.dtype[name].str]} {name}" for name in records.dtype.names]
    header = "\n".join(["ply", f"format {style} 1.0", f"element vertex {len(records)}", *lines, "end_header\n"])
    text = "".join(" ".join(map(repr, row)) + "\n" for row in records.tolist()).encode()
    binary = records.astype(records.dtype.newbyteorder(">" if "big" in style else "<")).tobytes()
    path.write_bytes(header.encode() + (text if style == "ascii" else binary))


def write_pcd(path, records):
    kinds = [records.dtype[name] for name in records.dtype.names]
    header = f"VERSION 0.7\nFIELDS {' '.join(records.dtype.names)}\nSIZE {' '.join(str(k.itemsize) for k in kinds)}\n"
    header += (
        f"TYPE {' '.join(k.kind.upper() for k in kinds)}\nCOUNT{' 1' * len(kinds)}\nWIDTH {len(records)}\nHEIGHT 1\n"
    )
    path.write_bytes(
        f"{header}VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(records)}\nDATA binary\n".encode() + records.tobytes()
    )


WRITERS = {
    "text.ply": lambda path, records: write_ply(path, records, "ascii"),
    "little.ply": lambda path, records: write_ply(path, records, "binary_little_endian"),
    "big.ply": lambda path, records: write_ply(path, records, "binary_big_endian"),
    "a.pcd": write_pcd,
    "a.npy": np.save,
    "a.npz": lambda path, records: np.savez(path, **{name: records[name] for name in records.dtype.names}),
    "a.csv": lambda path, records: np.savetxt(path, records, "%.17g", ",", header=",".join(records.dtype.names)),
}


@pytest.mark.parametrize("name", WRITERS)
@given(seed=st.integers(0, 999), count=st.integers(1, 30))
def test_formats_round_trip(tmp_path_factory, name, seed, count):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("cloud") / name
    xyz, bytes_ = rng.uniform(-7e6, 7e6, (3, count)), rng.integers(0, 256, (4, count), np.uint8)
    WRITERS[name](path, np.rec.fromarrays([*xyz, *bytes_], names="x,y,z,red,green,blue,label"))
    assert read(path, "x", "y", "z") == pytest.approx(xyz.T, abs=1e-8)
    assert (read(path, "red", "green", "blue", "classification") == bytes_.T).all()


@pytest.mark.parametrize("name", ["little.ply", "a.csv"])
def test_another_format_is_written_as_laz_with_all_its_columns(point_model, lidar, tmp_path, name):
    cloud = arrays_of(lidar / "test.laz")
    xyz, extra = cloud.pop("xyz"), np.random.default_rng(0).random(len(cloud["intensity"]))
    WRITERS[name](
        tmp_path / name, np.rec.fromarrays([*xyz.T, *cloud.values(), extra], names=["x", "y", "z", *cloud, "nx"])
    )
    result = predict_las(point_model, tmp_path / name)
    assert np.abs(result.xyz - xyz).max() < 1e-4 and np.abs(result.nx - extra).max() < 1e-12
    assert (result.intensity == cloud["intensity"]).all()
    assert (result.PredictedClassification != point_model.predict({"xyz": xyz, **cloud}).classes).mean() < 1e-3


def test_each_e57_scan_is_moved_by_its_pose(tmp_path):
    import pye57

    scan = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), np.array([[1.0, 2], [0, 0], [0, 5]]), strict=True))
    with pye57.E57(str(tmp_path / "a.e57"), "w") as e57:
        e57.write_scan_raw(scan, rotation=np.array([1.0, 0, 0, 0]), translation=np.zeros(3))
        e57.write_scan_raw(scan, rotation=np.array([0.5**0.5, 0, 0, 0.5**0.5]), translation=np.array([10.0, 0, 1]))
    expected = [[1, 0, 0], [2, 0, 5], [10, 1, 1], [10, 2, 6]]
    assert read(tmp_path / "a.e57", "x", "y", "z") == pytest.approx(np.array(expected), abs=1e-5)


def test_a_ptx_scan_is_moved_by_its_pose(tmp_path):
    header = "3\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 0 1 1\n"
    (tmp_path / "a.ptx").write_text(header + "1 0 0 0.5\n0 0 0 0.5\n2 0 5 0.25\n")
    assert read(tmp_path / "a.ptx").tolist() == [[10, 1, 1, 0.5], [10, 2, 6, 0.25]]


def test_a_missing_extra_gives_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypcd4", None)
    monkeypatch.delitem(sys.modules, "newfound.points.formats.pcd", raising=False)
    with pytest.raises(newfound.NewfoundError, match="pip install pypcd4"):
        read(tmp_path / "a.pcd")


@pytest.mark.parametrize(
    ("offset", "style", "claim"), [(247, "<Q", 10**15), (247, "<Q", 10**9), (100, "<I", 4 * 10**9)]
)
def test_a_las_header_that_claims_an_absurd_size_is_refused(tmp_path, offset, style, claim):
    path = write_las(tmp_path / "a.laz", {"xyz": TABLE[:, :3]})
    data = bytearray(path.read_bytes())
    struct.pack_into(style, data, offset, claim)
    path.write_bytes(data)
    with pytest.raises(newfound.NewfoundError, match=f"{claim:,}"):
        newfound.info(path)


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"a.csv"}))
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS[name](tmp_path / name, np.rec.fromarrays(np.random.default_rng(0).random((3, 99)), names="x,y,z"))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-500])
    with pytest.raises(newfound.NewfoundError, match=name):
        newfound.info(tmp_path / name)


def test_training_reads_labels_from_ply(lidar, tmp_path, few_samples):
    las = laspy.read(lidar / "val.laz")
    WRITERS["little.ply"](
        tmp_path / "a.ply", np.rec.fromarrays([*las.xyz.T, las.classification], names="x,y,z,scalar_Label")
    )
    (tmp_path / "d.toml").write_text('[classes]\nground = 2\ntree = 5\n[[train]]\nfiles = "*.ply"')
    model = newfound.train(tmp_path / "d.toml", steps=40)
    assert newfound.evaluate(model, tmp_path / "d.toml", split="train")["miou"] > 0.9


def write_e57(path, scans):
    """Each scan has fields, and a pose whose parts are stored in the order given."""
    from pye57 import E57, libe57

    with E57(str(path), "w") as e57:
        image = e57.image_file
        for fields, pose in scans:
            scan, prototype, parts = (libe57.StructureNode(image) for _ in range(3))
            for name, numbers in pose.items():
                part = libe57.StructureNode(image)
                for key, value in numbers.items():
                    part.set(key, libe57.FloatNode(image, value))
                parts.set(name, part)
            scan.set("pose", parts)
            buffers = libe57.VectorSourceDestBuffer()
            for name, values in fields.items():
                prototype.set(name, libe57.FloatNode(image, 0.0))
                buffers.append(libe57.SourceDestBuffer(image, name, values, len(values), True, True))
            scan.set("points", points := libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True)))
            e57.data3d.append(scan)
            writer = points.writer(buffers)
            writer.write(len(values))
            writer.close()


def test_an_e57_pose_is_read_by_name_and_colour_survives_a_scan_without(tmp_path, capsys):
    plain = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), np.array([[1.0, 2], [0, 0], [0, 5]]), strict=True))
    colour = {name: np.array([10.0, 30]) for name in ("colorRed", "colorGreen", "colorBlue")}
    quarter_turn = {"x": 0.0, "y": 0.0, "z": 0.5**0.5, "w": 0.5**0.5}
    pose = {"translation": {"z": 1.0, "y": 0.0, "x": 10.0}, "rotation": quarter_turn}
    write_e57(tmp_path / "a.e57", [(plain | colour, pose), (plain, {})])
    expected = [[10, 1, 1, 10], [10, 2, 6, 30], [1, 0, 0, np.nan], [2, 0, 5, np.nan]]
    assert read(tmp_path / "a.e57", "x", "y", "z", "red") == pytest.approx(np.array(expected), nan_ok=True)
    assert "some of its scans have no colorRed" in capsys.readouterr().err


def test_a_ply_element_need_not_be_called_vertex(tmp_path):
    WRITERS["little.ply"](path := tmp_path / "a.ply", np.rec.fromarrays(TABLE.T, names="x,y,z,sem_class"))
    path.write_bytes(path.read_bytes().replace(b"element vertex", b"element testing"))
    assert (read(path, "x", "y", "z", "classification") == TABLE).all()


@pytest.mark.parametrize(
    ("label_place", "names"), [(6, "x y z red green blue label"), (3, "x y z intensity red green blue")]
)
def test_columns_without_names_are_named_aloud(tmp_path, capsys, label_place, names):
    rng = np.random.default_rng(0)
    table = np.insert(
        np.c_[rng.uniform(0, 99, (500, 3)), rng.integers(0, 256, (500, 3))], label_place, rng.integers(0, 6, 500), 1
    )
    np.savetxt(tmp_path / "a.txt", table, "%.17g")
    assert read(tmp_path / "a.txt", *names.replace("label", "classification").split()) == pytest.approx(table)
    assert f"taken for {names};" in capsys.readouterr().err
