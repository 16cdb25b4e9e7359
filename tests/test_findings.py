import shutil
import sqlite3
import subprocess

import laspy
import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
from conftest import made_once
from helpers import arrays_of, read_findings, subset, with_spec, write_las
from scipy import ndimage

import newfound
from newfound.findings import runs
from newfound.findings.store import open_findings
from newfound.town.plan import PIXEL, TANK, plan_town


def tanks():
    """The middle of each tank in the test district, from the town's plan."""
    pieces, count = ndimage.label(plan_town(88, 2, tanks=True).label == TANK)
    middles = np.array(ndimage.center_of_mass(pieces > 0, pieces, range(1, count + 1)))[:, ::-1] * PIXEL
    return shapely.points(middles + (502_000, 5_400_000))


def on_tanks(findings):
    return [row for row in findings if shapely.contains(row["shape"], tanks()).any()]


def label(folder, rows, name):
    with open_findings(folder / "findings.gpkg", write=True) as store:
        store.decide([int(row["id"]) for row in rows], "label", name)


def tanks_learned(model, folder):
    """The folder of the findings, with the tanks named, and of the model that was learned from them."""

    def make(out):
        newfound.discover(model, folder / "dataset.toml", out)
        assert not any(row["label"] for row in read_findings(out))
        label(out, on_tanks(read_findings(out)), "Fuel tank")
        newfound.learn(model, out, out / "learned.safetensors")

    return made_once(folder.with_name(f"{folder.name}-findings"), make)


def learned_against_true_area(model, folder, out):
    (summary,) = newfound.predict(tanks_learned(model, folder) / "learned.safetensors", folder / "dataset.toml", out)
    return summary.shares["Fuel tank"] / (plan_town(88, 2, tanks=True).label == TANK).mean()


def test_the_tanks_are_found_ranked_grouped_and_learned(trained, tmp_path):
    out = tanks_learned(*trained)
    findings = read_findings(out)
    assert pyogrio.read_info(out / "findings.gpkg", layer="findings")["crs"] == "EPSG:32631"
    assert [row["score"] for row in findings] == sorted((row["score"] for row in findings), reverse=True)
    assert on_tanks(findings) == findings[: len(tanks())]
    assert not {row["group"] for row in on_tanks(findings)} & {row["group"] for row in findings[len(tanks()) :]}
    assert all(80 < row["size"] == pytest.approx(row["shape"].area, rel=0.3) for row in on_tanks(findings))
    assert all(row["shape"].is_valid for row in findings)
    learned = newfound.load(out / "learned.safetensors")
    assert (learned.classes[-1].name, learned.classes[-1].code) == ("Fuel tank", 64)


def test_a_finding_is_about_as_large_as_its_object(trained):
    assert all(80 < row["size"] < 300 for row in on_tanks(read_findings(tanks_learned(*trained))))


def test_a_class_learned_from_findings_covers_about_its_true_area(trained, tmp_path):
    assert 0.65 < learned_against_true_area(*trained, tmp_path) < 1.35


def test_members_are_the_objects_own_points(point_model, lidar, tmp_path):
    newfound.discover(point_model, lidar / "test.laz", tmp_path)
    with open_findings(tmp_path / "findings.gpkg") as store:
        members = np.concatenate(
            [runs.unpack(row[0]) for row in store.sql.execute("SELECT runs FROM newfound_members WHERE finding = 1")]
        )
    result = laspy.read(tmp_path / "test.laz")
    assert (result.classification[members] == TANK).mean() > 0.97 and (
        result.PredictedClassification[members] == 254
    ).all()


def test_an_object_across_tiles_and_files_is_one_finding(point_model, lidar, tmp_path):
    cloud = arrays_of(lidar / "test.laz")
    east = cloud["xyz"][:, 0] > tanks()[0].x
    for name, part in (("east", east), ("west", ~east)):
        write_las(tmp_path / "in" / f"{name}.laz", subset(cloud, part), crs=pyproj.CRS.from_epsg(32631))
    newfound.discover(with_spec(point_model, tile=64), tmp_path / "in", tmp_path / "cut")
    newfound.discover(point_model, lidar / "test.laz", tmp_path / "whole")
    cut, whole = (sorted(row["size"] for row in on_tanks(read_findings(tmp_path / name))) for name in ("cut", "whole"))
    assert cut == pytest.approx(whole, rel=0.15)


def test_scans_in_their_own_frames_are_laid_out_side_by_side(point_model, lidar, tmp_path):
    cloud = arrays_of(lidar / "test.laz")
    for name in "ab":
        write_las(tmp_path / "in" / f"{name}.laz", cloud | {"xyz": cloud["xyz"] - cloud["xyz"].min(axis=0)})
    newfound.discover(point_model, tmp_path / "in", tmp_path / "out")
    first, second = (
        shapely.total_bounds([row["shape"] for row in read_findings(tmp_path / "out") if row["file"] == f"{name}.laz"])
        for name in "ab"
    )
    assert first[2] < second[0] and first[1] == pytest.approx(second[1])


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's programs")
def test_decisions_made_with_gdal_survive_a_second_discover(point_model, lidar, tmp_path, few_samples):
    newfound.discover(point_model, [lidar / "test.laz", lidar / "industrial.laz"], tmp_path)
    here, there = (
        next(row for row in read_findings(tmp_path) if row["file"] == name) for name in ("test.laz", "industrial.laz")
    )
    for statement in (
        "ALTER TABLE findings ADD COLUMN note TEXT",
        f"UPDATE findings SET label = ' Water ', note = 'visit' WHERE id = {here['id']}",
        f"UPDATE findings SET label = 'dismissed' WHERE id = {there['id']}",
    ):
        subprocess.run(["ogrinfo", "-q", tmp_path / "findings.gpkg", "-sql", statement], check=True)
    newfound.discover(point_model, lidar / "test.laz", tmp_path, false_alarms=0.01)
    decided = {row["id"]: row for row in read_findings(tmp_path) if row["label"]}
    assert decided.keys() == {here["id"], there["id"]} and decided[here["id"]]["note"] == "visit"
    assert decided[there["id"]]["shape"] == there["shape"] and decided[here["id"]]["score"] != here["score"]
    assert len(on_tanks(read_findings(tmp_path))) == len(tanks())
    listed = subprocess.run(["ogrinfo", "-so", tmp_path / "findings.gpkg", "findings"], capture_output=True, text=True)
    assert (
        f"Feature Count: {len(read_findings(tmp_path))}" in listed.stdout
        and "UTM zone 31N" in listed.stdout
        and not listed.stderr
    )
    assert newfound.learn(point_model, tmp_path, steps=1)[0].classes[-1].code == 9


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's programs")
def test_a_zero_in_a_users_own_column_keeps_its_finding(point_model, lidar, tmp_path):
    newfound.discover(point_model, lidar / "test.laz", tmp_path)
    for statement in (
        "ALTER TABLE findings ADD COLUMN is_real INTEGER",
        "UPDATE findings SET is_real = 0 WHERE id = 1",
    ):
        subprocess.run(["ogrinfo", "-q", tmp_path / "findings.gpkg", "-sql", statement], check=True)
    newfound.discover(point_model, lidar / "test.laz", tmp_path, false_alarms=0.01)
    assert [row["id"] for row in read_findings(tmp_path) if row["is_real"] == 0] == [1]


def test_findings_assigned_to_a_known_class_stop_being_flagged(point_model, lidar, tmp_path):
    newfound.discover(point_model, lidar / "test.laz", tmp_path)
    with pytest.raises(newfound.NewfoundError, match="no finding has a name yet"):
        newfound.learn(point_model, tmp_path)
    label(tmp_path, on_tanks(read_findings(tmp_path)), "Building")
    learned, _ = newfound.learn(point_model, tmp_path)
    result = learned.predict(arrays_of(lidar / "test.laz")).classes[
        laspy.read(lidar / "test.laz").classification == TANK
    ]
    assert learned.classes == point_model.classes and (result == 6).mean() > 0.85


def test_someone_elses_geopackage_is_left_alone(point_model, lidar, tmp_path):
    sqlite3.connect(tmp_path / "findings.gpkg").executescript("CREATE TABLE findings (id)").connection.close()
    before = (tmp_path / "findings.gpkg").read_bytes()
    with pytest.raises(newfound.NewfoundError, match="cannot be used as findings"):
        newfound.discover(point_model, lidar / "test.laz", tmp_path)
    assert (tmp_path / "findings.gpkg").read_bytes() == before
