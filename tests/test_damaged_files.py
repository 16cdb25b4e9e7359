"""A damaged file fails alone, whatever it makes a decoder do."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from helpers import subset, visible_files, write_las, write_tif
from laspy.vlrs.vlrlist import VLRList

import newfound
from newfound.core import isolation
from newfound.core.isolation import run_isolated


def spin(seconds):
    isolation._BASE_SECONDS = seconds
    isolation._set_caps(0)
    while True:
        pass


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [(os.abort, (), "crashed the decoder"), (bytearray, (8 << 30,), "more memory"), (spin, (1,), "did not end")],
)
def test_a_reader_that_dies_names_its_file_and_the_next_one_works(function, arguments, cause):
    with pytest.raises(newfound.NewfoundError, match=f"test_damaged_files.py: cannot be read as data .*{cause}"):
        run_isolated(Path(__file__), "data", function, *arguments)
    assert run_isolated(Path(__file__), "data", os.getpid) != os.getpid()


def points_start(data):
    return struct.unpack_from("<I", data, 96)[0]


DAMAGES = {
    "chunk count": lambda data: (struct.unpack_from("<q", data, points_start(data))[0] + 4, b"\xff" * 4),
    "chunk size": lambda data: (data.index(b"laszip encoded") + 52 + 12, struct.pack("<I", 2**32 - 2)),
    "layer size": lambda data: (points_start(data) + 8 + 30 + 4, b"\xff" * 4),
    "extended record's length": lambda data: (struct.unpack_from("<Q", data, 235)[0] + 20, struct.pack("<Q", 2**40)),
}


def with_extended_record(las):
    las.evlrs = VLRList([laspy.VLR("someone", 8, "", b"x" * 99)])


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_laz_is_named_and_its_neighbour_is_finished(point_model, cloud, tmp_path, run, damage):
    good = write_las(tmp_path / "in" / "b.laz", cloud, edit=with_extended_record)
    data = bytearray(good.read_bytes())
    place, wrong = DAMAGES[damage](data)
    data[place : place + len(wrong)] = wrong
    good.with_name("a.laz").write_bytes(data)
    status, _, err = run("predict", point_model.path, good.parent, "--out", tmp_path / "out")
    assert status == 2 and "a.laz: " in err and visible_files(tmp_path / "out") == ["b.laz"]


def small_files(folder, cloud, rgb):
    xyz = cloud["xyz"]
    corner = subset(cloud, (xyz[:, :2] < xyz[:, :2].min(axis=0) + 9).all(axis=1))
    crs, records = pyproj.CRS.from_epsg(32631), np.c_[corner["xyz"], *list(corner.values())[1:]]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(records)}"]
    header += [f"property double {name}" for name in (*"xyz", *list(corner)[1:])]
    (folder / "binary.ply").write_bytes("\n".join([*header, "end_header\n"]).encode() + records.tobytes())
    return [
        write_las(folder / "old.las", corner, 1, crs),
        write_las(folder / "old.laz", corner, 3, crs),
        write_las(folder / "new.laz", corner, 6, crs, edit=with_extended_record),
        folder / "binary.ply",
        write_tif(folder / "strips.tif", rgb[:, :48, :48], compress="lzw"),
        write_tif(folder / "tiles.tif", rgb[:, :48, :48], compress="deflate", tiled=True, blockxsize=16, blockysize=16),
    ]


def mutated(data, rng):
    """Mostly near the start or the end, where the sizes and offsets are."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = int(rng.choice([rng.integers(400), rng.integers(2500), len(data) - 1 - rng.integers(250)]))
        wrong = [rng.bytes(1), rng.bytes(4), b"\xff" * 4, bytes(4), b"\xff\xff\xff\x7f"][rng.integers(5)]
        data[place : place + len(wrong)] = wrong
    return data[: rng.integers(len(data))] if rng.random() < 0.1 else data


CAPPED = """
import json, resource, sys, newfound
resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30,) * 2)
try:
    summaries = newfound.predict(*sys.argv[2:])
except newfound.NewfoundError as error:
    summaries = error.summaries
peak_kb = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]  # ru_maxrss would start at the parent's
print(json.dumps([{own.name: own.error for own in summaries}, int(peak_kb)]))
"""


@pytest.mark.parametrize("count", [12, pytest.param(250, marks=pytest.mark.slow)])
def test_mutated_files_are_labelled_or_named_under_a_cap_on_memory_and_time(
    trained, rgb_model, cloud, rgb, tmp_path, count
):
    model = trained[0] if trained[0].kind.name == "points" else rgb_model
    rng, folder = np.random.default_rng(count), tmp_path / "in"
    folder.mkdir()
    originals = [path for path in small_files(tmp_path, cloud, rgb) if (path.suffix == ".tif") == (model is rgb_model)]
    for path in originals:
        (folder / path.name).write_bytes(path.read_bytes())
        for number in range(count):
            (folder / f"{number}-{path.name}").write_bytes(mutated(path.read_bytes(), rng))
    command = [sys.executable, "-c", CAPPED, str(120 + count), model.path, folder, tmp_path / "out"]
    errors, peak_kb = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert errors.keys() == {path.name for path in folder.iterdir()} and peak_kb < 2 << 20
    assert not any(errors[path.name] for path in originals) and any(errors.values())
    written = {name.split(".")[0] + name[-4:] for name in visible_files(tmp_path / "out")}
    for name, error in errors.items():
        assert name in error if error else name.replace(".ply", ".laz") in written


@pytest.mark.parametrize("point_format", [1, 3])
def test_bytes_after_the_points_are_refused_only_if_they_are_points(cloud, tmp_path, point_format):
    path = write_las(tmp_path / "a.las", {"xyz": cloud["xyz"][:50]}, point_format)
    whole, size = path.read_bytes(), laspy.PointFormat(point_format).size
    path.write_bytes(whole + b"LASX" + b"\1" * 200)
    assert newfound.info(path)["points"] == 50
    path.write_bytes(whole + whole[-3 * size : -5])
    with pytest.raises(newfound.NewfoundError, match="counts 50 points, but its size is that of 52"):
        newfound.info(path)
