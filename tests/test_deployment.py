"""Containers, Slurm, Dask, Windows and full disks, as far as they can be played here."""

import os
import resource
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

import pytest
import torch
from helpers import NEWFOUND, name_findings, read_findings, subset, write_las

import newfound
from newfound.core.compute import find_device
from newfound.datasets.folders import names_below_root

SLURM = {"SLURM_JOB_ID": "1", "SLURM_JOB_NAME": "a", "SLURM_NODELIST": "127.0.0.1", "SLURM_NODEID": "0"}


@pytest.mark.parametrize(("tasks", "rank"), [(1, 0), (4, 0), (4, 1)])
def test_one_process_in_a_slurm_job_trains_and_writes_as_anywhere(
    lidar, tmp_path, monkeypatch, tasks, rank, few_samples
):
    expected = newfound.train(lidar / "dataset.toml", steps=2, detector="msp")
    for name, value in (SLURM | {"SLURM_NTASKS": tasks, "SLURM_PROCID": rank, "SLURM_LOCALID": rank}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    Path("hpc_ckpt_1.ckpt").write_text("another job's")
    assert newfound.train(lidar / "dataset.toml", "m", steps=2, detector="msp").checksum == expected.checksum
    newfound.calibrate("m", lidar / "dataset.toml", "m2")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hpc_ckpt_1.ckpt", "m", "m2"]


@pytest.mark.parametrize(("rank", "expected"), [(None, 1), ("2", 2)])
def test_a_gpu_always_has_its_number(monkeypatch, rank, expected):
    for name, value in (("is_available", True), ("current_device", 1), ("device_count", 4)):
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch, "empty", lambda *_, **__: None)
    if rank:
        monkeypatch.setenv("LOCAL_RANK", rank)
    assert find_device(None) == find_device("cuda") == torch.device("cuda", expected) != find_device("cuda:3")


def test_it_predicts_where_no_cache_can_be_written(point_model, cloud, tmp_path):
    """A file stands where each cache's folder would go, which stops root too."""
    install = shutil.copytree(Path(newfound.__file__).parent, tmp_path / "newfound", ignore=lambda *_: ["__pycache__"])
    for folder in [install, *filter(Path.is_dir, install.rglob("*"))]:
        (folder / "__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(install / "__pycache__"))
    path = write_las(tmp_path / "a.laz", subset(cloud, slice(999)))
    command = [*NEWFOUND, "predict", point_model.path, path, "--out", "out"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | nowhere, check=True)
    assert (tmp_path / "out" / "a.laz").exists()


@pytest.mark.parametrize("room", [3000, 150_000, 900_000])
def test_discover_on_a_full_disk_is_one_line(point_model, lidar, tmp_path, run, room):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    newfound.discover(point_model, lidar / "test.laz", tmp_path / "done")
    (tmp_path / "done" / "findings.gpkg").unlink()
    for out, limit in (("fresh", room), ("done", room // 10)):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        try:
            with pytest.raises((newfound.NewfoundError, OSError)):
                newfound.discover(point_model, lidar / "test.laz", tmp_path / out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert run("discover", point_model.path, lidar / "test.laz", "--out", tmp_path / out)[0] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_a_latin_1_name_goes_through_the_whole_loop(point_model, rgb_model, lidar, imagery, tmp_path, few_samples):
    name = os.fsdecode("forêt".encode("latin-1"))
    survey, out = shutil.copy(lidar / "test.laz", tmp_path / f"{name}.laz"), tmp_path / name
    subprocess.run([*NEWFOUND, "discover", point_model.path, survey, "--out", out], check=True, capture_output=True)
    name_findings(out)
    assert newfound.learn(point_model, out, tmp_path / "m", steps=1)[0].classes[-1].name == "tank"
    assert read_findings(out.rename(tmp_path / "plain"))[0]["file"].startswith("for")
    with pytest.raises(newfound.NewfoundError, match="not plain UTF-8; rename it"):
        newfound.predict(rgb_model, shutil.copy(imagery / "test_rgb.tif", tmp_path / f"{name}.tif"), tmp_path / "out")


def test_a_scheduler_without_workers_is_named_and_warnings_come_back(point_model, cloud, tmp_path, capsys):
    from distributed import LocalCluster

    path, said = write_las(tmp_path / "a.laz", subset(cloud, slice(None, None, 40))), ""
    options = {"n_workers": 0, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            newfound.predict, point_model, path, tmp_path / "out", scheduler=cluster.scheduler_address
        )
        for _ in range(600):
            time.sleep(0.1)
            if "has no worker; start one with" in (said := said + capsys.readouterr().err):
                break
        cluster.scale(1)
        (summary,) = running.result()
    assert "has no worker" in said and "points/m²" in capsys.readouterr().err
    assert summary.warnings == newfound.predict(point_model, path, tmp_path / "local")[0].warnings


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ([r"C:\a\b\x.laz", r"c:\a\y.laz"], ["b/x.laz", "y.laz"]),
        ([r"C:\a\x.laz", r"D:\a\x.laz", r"\\server\share\x.laz"], ["C/a/x.laz", "D/a/x.laz", "server/share/x.laz"]),
    ],
)
def test_inputs_on_several_drives_keep_apart(files, names):
    assert names_below_root(list(map(PureWindowsPath, files)), []) == names


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_learning_removes_no_mapped_file_and_opens_no_uri(point_model, lidar, tmp_path, monkeypatch, few_samples):
    """Windows can do neither: the first at all, and the second on a share."""
    import sqlite3

    connect, unlink = sqlite3.connect, os.unlink

    def careful_unlink(path, **options):
        assert str(path) not in Path("/proc/self/maps").read_text()
        unlink(path, **options)

    monkeypatch.setattr(
        sqlite3, "connect", lambda path, uri=False, **more: pytest.fail() if uri else connect(path, **more)
    )
    monkeypatch.setattr(os, "unlink", careful_unlink)
    newfound.discover(point_model, lidar / "test.laz", tmp_path / "f")
    name_findings(tmp_path / "f")
    newfound.learn(point_model, tmp_path / "f", tmp_path / "m", steps=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f", "m"]
