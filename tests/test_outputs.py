"""newfound replaces only what it wrote itself, and nobody has changed since."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import rasterio
from helpers import name_findings, subset, visible_files, write_las, write_tif

import newfound
from newfound.core.files import digest
from newfound.core.outputs import Claim, locked


def contents(folder):
    return {name: (folder / name).read_bytes() for name in visible_files(folder)}


def refused(cause, call, folder):
    before = contents(folder)
    with pytest.raises(newfound.NewfoundError, match=cause):
        call()
    assert contents(folder) == before


@pytest.fixture
def photo(rgb, tmp_path):
    return write_tif(tmp_path / "a.tif", rgb[:, :80, :80])


@pytest.fixture
def tile(cloud, tmp_path):
    return write_las(tmp_path / "a" / "tile.laz", subset(cloud, slice(0, None, 3)))


@pytest.mark.parametrize("keeps_date", [False, True])
def test_a_corrected_output_is_not_replaced_until_it_is_moved(rgb_model, photo, tmp_path, keeps_date):
    corrected = newfound.predict(rgb_model, photo, tmp_path / "out")[0].outputs[0]
    status, data = corrected.stat(), bytearray(corrected.read_bytes())
    data[-9] ^= 1
    corrected.write_bytes(data)
    if keeps_date:
        os.utime(corrected, ns=(status.st_atime_ns, status.st_mtime_ns))
    again = lambda: newfound.predict(rgb_model, photo, tmp_path / "out", false_alarms=0.1)  # noqa: E731
    refused(r"a\.classes\.tif: has been changed since .* move or delete it", again, tmp_path)
    corrected.rename(tmp_path / "corrected.tif")
    assert not again()[0].skipped and corrected.exists()


def test_a_result_of_another_input_of_the_same_name_is_not_replaced(point_model, cloud, tile, tmp_path):
    other = write_las(tmp_path / "b" / "tile.laz", subset(cloud, slice(1, None, 3)))
    newfound.predict(point_model, tile, tmp_path / "out")
    refused("another input, .*a/tile.laz", lambda: newfound.predict(point_model, other, tmp_path / "out"), tmp_path)


def test_an_input_that_moved_or_changed_still_replaces_its_own_result(point_model, cloud, tile, tmp_path):
    newfound.predict(point_model, tile, tmp_path / "out")
    moved = tile.parent.rename(tmp_path / "moved") / tile.name
    assert not newfound.predict(point_model, moved, tmp_path / "out")[0].skipped
    write_las(moved, subset(cloud, slice(999)))
    assert newfound.predict(point_model, moved, tmp_path / "out")[0].count == 999


def test_a_file_that_appears_during_the_work_is_not_replaced(tmp_path):
    with (
        pytest.raises(newfound.NewfoundError, match="not written here"),
        Claim.of_file(tmp_path / "a", "x").writing() as paths,
    ):
        paths[0].write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert contents(tmp_path) == {"a": b"theirs"}


def test_a_kill_between_two_files_of_a_result_leaves_both_ours(tmp_path, monkeypatch):
    claim, replace = Claim([tmp_path / "a", tmp_path / "b"], tmp_path, "x"), type(tmp_path).replace
    claim.write(b"old a", b"old b")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(type(tmp_path), "replace", lambda path, to: 1 / 0 if to.name == "b" else replace(path, to))
        claim.write(b"new a", b"new b")
    assert contents(tmp_path) == {"a": b"new a", "b": b"old b"}
    claim.write(b"last a", b"last b")
    assert contents(tmp_path) == {"a": b"last a", "b": b"last b"}


WRITERS = {
    "train": lambda model, data, out: newfound.train(data / "dataset.toml", out, steps=1),
    "learn": lambda model, data, out: newfound.learn(model, data / "tanks.toml", out, add="storage_tank", steps=1),
    "calibrate": lambda model, data, out: newfound.calibrate(model, data / "dataset.toml", out),
    "save": lambda model, data, out: model.with_card().save(out),
    "json": lambda model, data, out: newfound.evaluate(model, data / "dataset.toml", json=out),
    "report": lambda model, data, out: newfound.evaluate(model, data / "dataset.toml", report=out),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_single_output_replaces_its_own_kind_and_nothing_else(
    point_model, lidar, tile, tmp_path, writer, few_samples
):
    write = lambda out: WRITERS[writer](point_model, lidar, out)  # noqa: E731
    refused("tile.laz: exists and (is|was) not", lambda: write(tile), tmp_path)
    result = newfound.predict(point_model, tile, tmp_path)[0].outputs[0]
    refused("tile.laz: (exists and is not a model|is a result of `newfound predict`)", lambda: write(result), tmp_path)
    (own := tmp_path / "own").touch()
    write(own)
    write(own)
    own.write_bytes(own.read_bytes()[:-1] + b"?")
    refused("own: ", lambda: write(own), tmp_path)


def test_learning_replaces_neither_the_decisions_nor_their_survey(point_model, lidar, tmp_path):
    survey = shutil.copy(lidar / "test.laz", tmp_path)
    newfound.discover(point_model, survey, tmp_path / "f")
    name_findings(tmp_path / "f")
    for out in (tmp_path / "f" / "findings.gpkg", survey):
        refused("is not a model", lambda out=out: newfound.learn(point_model, tmp_path / "f", out), tmp_path)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("results.md", lambda data, out: newfound.benchmark(data / "dataset.toml", out, steps=1)),
        ("report.html", lambda data, out: newfound.demo(out, steps=1)),
        ("lidar/dataset.toml", lambda data, out: newfound.demo(out, steps=1)),
    ],
)
def test_a_benchmark_and_the_demo_leave_a_users_files_alone(lidar, tmp_path, name, call):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    refused(f"{name}: exists and was not written here", lambda: call(lidar, tmp_path), tmp_path)


def test_an_output_that_is_in_use_is_refused_and_left_alone(point_model, lidar, tile, tmp_path):
    out = tmp_path / "out"
    with locked(out / ".newfound", out), locked(tmp_path / ".m.checkpoints", tmp_path / "m"):
        (border := out / ".newfound" / "border.npz").touch()
        for call in (newfound.predict, newfound.discover):
            refused("another run is writing here", lambda call=call: call(point_model, tile, out), tmp_path)
        refused("another run", lambda: newfound.train(lidar / "dataset.toml", tmp_path / "m"), tmp_path)
        assert border.exists()
    assert newfound.predict(point_model, tile, out)[0].count


def test_results_of_the_first_release_are_still_known_as_ours(point_model, tile, tmp_path):
    (tmp_path / "out" / ".newfound").mkdir(parents=True)
    status = shutil.copy(tile, tmp_path / "out" / tile.name).stat()
    receipt = {"key": "old", "outputs": [[status.st_size, status.st_mtime_ns]], "summary": {}}
    (tmp_path / "out" / ".newfound" / f"{digest('tile.laz')}.json").write_text(json.dumps(receipt))
    assert not newfound.predict(point_model, tile, tmp_path / "out")[0].skipped


def look_at_in_a_gis(path):
    with rasterio.open(path) as dataset:
        dataset.stats()
    with rasterio.open(path) as dataset:
        assert "STATISTICS_MEAN" in dataset.tags(1)
    if shutil.which("gdalinfo"):
        subprocess.run(["gdalinfo", "-hist", path], check=True, capture_output=True)


def test_a_gis_statistics_neither_block_a_run_nor_go_stale(rgb_model, photo, tmp_path):
    outputs = newfound.predict(rgb_model, photo, tmp_path / "out")[0].outputs[:2]
    for path in (photo, *outputs):
        look_at_in_a_gis(path)
    (overviews := tmp_path / "out" / "a.classes.tif.ovr").write_bytes(outputs[0].read_bytes())
    assert newfound.predict(rgb_model, photo, tmp_path / "out")[0].skipped
    newfound.predict(rgb_model, photo, tmp_path / "out", false_alarms=0.5)
    for path in outputs:
        with rasterio.open(path) as dataset:
            assert "STATISTICS_MEAN" not in dataset.tags(1)
    assert not overviews.exists()


def test_renamed_classes_in_the_side_file_are_a_users_work(rgb_model, photo, tmp_path):
    side = newfound.predict(rgb_model, photo, tmp_path / "out")[0].outputs[2]
    side.write_text(side.read_text().replace("building", "house"))
    refused("aux.xml: has been changed", lambda: newfound.predict(rgb_model, photo, tmp_path / "out"), tmp_path)


def test_qgis_index_is_no_second_input_and_is_set_aside_with_its_result(point_model, tile, tmp_path, capsys):
    shutil.copy(tile, tile.with_suffix(".copc.laz"))
    for given in (tile.parent, sorted(tile.parent.iterdir())):
        assert [summary.name for summary in newfound.predict(point_model, given, tmp_path / "out")] == ["tile.laz"]
        assert "tile.copc.laz: a GIS's index" in capsys.readouterr().err
    (tmp_path / "out" / "tile.copc.laz").write_text("edited in QGIS")
    newfound.predict(point_model, tile, tmp_path / "out", false_alarms=0.1)
    assert visible_files(tmp_path / "out") == ["tile.laz"] and "has been moved to" in capsys.readouterr().err
    assert next((tmp_path / "out").rglob("tile.copc.laz")).read_text() == "edited in QGIS"


def test_a_folder_search_drops_nothing_in_silence(point_model, cloud, tmp_path, capsys):
    top, few = tmp_path / "in", subset(cloud, np.arange(200))
    newfound.predict(point_model, write_las(tmp_path / "first.laz", few), top / "once out")
    for path in (top / "once out" / "new.laz", tmp_path / "elsewhere" / "b.laz", top / ".hidden" / "c.laz"):
        write_las(path, few)
    (top / "linked").symlink_to(tmp_path / "elsewhere")
    (top / "loop").symlink_to(top)
    (top / "d.laz.zip").touch()
    (top / "gone.laz").symlink_to(tmp_path / "nowhere.laz")
    capsys.readouterr()
    with pytest.raises(newfound.NewfoundError, match="1 of 3 .*gone.laz") as failed:
        newfound.predict(point_model, top, tmp_path / "out")
    assert [summary.name for summary in failed.value.summaries] == ["gone.laz", "linked/b.laz", "once out/new.laz"]
    said = capsys.readouterr().err
    assert all(words in said for words in ("first.laz: written by newfound", "c.laz: hidden", "d.laz.zip: not of a"))


def test_metadata_in_the_side_file_is_a_users_work(rgb_model, photo, tmp_path):
    side = newfound.predict(rgb_model, photo, tmp_path / "out")[0].outputs[2]
    note = '<Metadata><MDI key="NOTE">checked</MDI></Metadata></PAMDataset>'
    side.write_text(side.read_text().replace("</PAMDataset>", note))
    assert newfound.predict(rgb_model, photo, tmp_path / "out")[0].skipped
    refused("has been changed", lambda: newfound.predict(rgb_model, photo, side.parent, false_alarms=0.5), tmp_path)


def test_a_side_file_in_another_encoding_stops_nothing(rgb_model, photo, tmp_path):
    photo.with_name(photo.name + ".aux.xml").write_text('<?xml version="1.0" encoding="Shift_JIS"?><PAMDataset/>')
    assert newfound.predict(rgb_model, photo, tmp_path / "out")[0].count


def test_a_link_to_itself_fails_alone(point_model, tile, tmp_path):
    for name in ("loop", "loop.laz"):
        tile.with_name(name).symlink_to(name)
    with pytest.raises(newfound.NewfoundError, match="1 of 2 .*loop.laz"):
        newfound.predict(point_model, tile.parent, tmp_path / "out")
    assert visible_files(tmp_path / "out") == ["tile.laz"]


def test_the_output_of_copc_is_not_called_copc_and_the_input_stays(point_model, tile):
    copc = tile.rename(tile.with_suffix(".copc.laz"))
    for false_alarms in (0.02, 0.1):
        newfound.predict(point_model, copc, tile.parent, false_alarms=false_alarms)
    assert visible_files(tile.parent) == ["tile.copc.laz", "tile_copc.laz"]
