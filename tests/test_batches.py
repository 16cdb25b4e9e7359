"""Many files: nothing overwritten, nothing half-written, and nothing done twice."""

import os
import resource
import shutil
import signal
import subprocess
import time

import laspy
import numpy as np
import pytest
from helpers import NEWFOUND, read_tif, visible_files

import newfound
from newfound.core.classes import Class
from newfound.core.results import OutputOptions, ResultChunk
from newfound.rasters.raster import Grid, Window
from newfound.rasters.writer import write_rasters


@pytest.fixture
def folder(lidar, tmp_path):
    for name, source in (("é 1/a.laz", "test"), ("2/a.laz", "val"), ("b.laz", "industrial")):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(lidar / f"{source}.laz", tmp_path / "in" / name)
    return tmp_path / "in"


def test_a_bad_file_is_named_and_the_others_finish(point_model, folder, run):
    (folder / "b.laz").write_bytes((folder / "b.laz").read_bytes()[:40_000])
    (folder / "c.las").write_text("not a cloud")
    status, out, err = run("predict", point_model.path, folder, "--out", folder.parent / "out")
    assert status == 2 and "b.laz" in err and "c.las" in err and "2 of 4" in err and "é 1/a.laz" in out
    assert visible_files(folder.parent / "out") == ["2/a.laz", "é 1/a.laz"]


def test_only_what_changed_is_done_again(point_model, folder, lidar, tmp_path):
    def done(**options):
        return [
            summary.name
            for summary in newfound.predict(point_model.path, folder, tmp_path / "out", **options)
            if not summary.skipped
        ]

    assert len(done()) == 3 and done() == []
    shutil.copy(lidar / "train.laz", folder / "b.laz")
    (tmp_path / "out" / "2" / "a.laz").unlink()
    assert done() == ["2/a.laz", "b.laz"]
    assert len(done(false_alarms=0.1)) == 3


def test_neither_an_input_nor_a_strangers_file_is_overwritten(point_model, folder):
    before = (folder / "2" / "a.laz").read_bytes()
    for given, cause in (("2", "is an input"), ("é 1", "not written here by newfound")):
        with pytest.raises(newfound.NewfoundError, match=cause):
            newfound.predict(point_model, folder / given / "a.laz", folder / "2")
    with pytest.raises(newfound.NewfoundError, match="is an input"):
        newfound.evaluate(point_model, folder, json=folder / "2" / "a.laz")
    assert (folder / "2" / "a.laz").read_bytes() == before


def test_names_that_would_collide_keep_their_suffix(rgb_model, imagery, tmp_path):
    from PIL import Image

    for name in ("a.png", "a.jpg", "b.png"):
        Image.fromarray(read_tif(imagery / "test_rgb.tif").transpose(1, 2, 0)[:40]).save(tmp_path / name)
    newfound.predict(rgb_model, tmp_path, tmp_path / "out")
    scores = [name for name in visible_files(tmp_path / "out") if "score" in name]
    assert scores == ["a.jpg.score.tif", "a.png.score.tif", "b.score.tif"]


def test_a_full_disk_leaves_earlier_outputs_whole(trained, tmp_path):
    model, folder = trained
    command = [*NEWFOUND, "predict", model.path, folder / "dataset.toml", "--out", tmp_path]
    newfound.predict(model, folder / "dataset.toml", tmp_path)
    before = {name: (tmp_path / name).read_bytes() for name in visible_files(tmp_path)}
    room = max(map(len, before.values())) - 2000
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    result = subprocess.run([*command, "--false-alarms", "0.1"], capture_output=True, text=True, preexec_fn=limit)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert {name: (tmp_path / name).read_bytes() for name in visible_files(tmp_path)} == before


def test_a_raster_cut_short_anywhere_is_noticed(tmp_path):
    raster = Grid("a", (300, 530))
    score = np.random.default_rng(0).integers(4, size=raster.shape).astype(np.float32)
    chunk = ResultChunk(np.zeros(raster.shape, np.uint8), score, None, None, Window(0, 0, 530, 300))
    paths = [tmp_path / name for name in ("classes.tif", "score.tif", "names.xml")]
    options = OutputOptions((Class(name="road", code=1),), 2.5)
    write_rasters(raster, [chunk], paths, options)
    size, usual = paths[1].stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        for room in range(size - 1, size // 4, -size // 150):
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
            with pytest.raises(OSError):
                write_rasters(raster, [chunk], [path.with_stem(f"{path.stem}{room}") for path in paths], options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def copies(lidar, folder, count):
    folder.mkdir()
    for number in range(count):
        shutil.copy(lidar / "train.laz", folder / f"{number}.laz")
    return folder


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def scores(folder):
    return {path.name: np.array(laspy.read(path).UnknownScore) for path in sorted(folder.glob("[!.]*.laz"))}


def test_a_killed_run_resumes(point_model, lidar, tmp_path):
    inputs, out = copies(lidar, tmp_path / "in", 8), tmp_path / "out"
    with subprocess.Popen([*NEWFOUND, "predict", point_model.path, inputs, "--out", out]) as process:
        wait_for((out / "1.laz").exists)
        process.kill()
    assert 2 <= len(scores(out)) < 8
    assert newfound.predict(point_model.path, inputs, out)[0].skipped
    assert visible_files(out) == [f"{number}.laz" for number in range(8)]
    assert all((score == scores(out)["0.laz"]).all() for score in scores(out).values())


def test_a_cluster_that_loses_a_worker_gives_the_local_outputs(point_model, lidar, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    from distributed import Client, LocalCluster

    inputs, out = copies(lidar, tmp_path / "in", 8), tmp_path / "out"
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client, ThreadPoolExecutor(1) as pool:
        workers = client.run(os.getpid)
        running = pool.submit(newfound.discover, point_model, inputs, out, scheduler=cluster.scheduler_address)
        wait_for(lambda: len(list(out.glob("[!.]*.laz"))) >= 2 or running.done())
        os.kill(next(iter(workers.values())), signal.SIGKILL)
        remote = running.result()
    local = newfound.discover(point_model, inputs, tmp_path / "local")
    assert visible_files(out) == visible_files(tmp_path / "local") and remote.findings == local.findings
    assert all((score == scores(out)[name]).all() for name, score in scores(tmp_path / "local").items())
