"""Nothing stale, and nothing that a model was trained on, passes for a finished result or a test."""

import json
import os
import shutil
from pathlib import Path

import laspy
import numpy as np
import pytest
import rasterio
from helpers import arrays_of, name_findings, read_tif, subset, write_las, write_tif
from PIL import Image

import newfound
from newfound.evaluation.provenance import select_labels
from newfound.points.kind import Points
from newfound.training import train

STORED = Path(__file__).parent / "stored"


def mosaic(folder, name, source):
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><SimpleSource><SourceFilename relativeToVRT="1">{source}'
        f"</SourceFilename><SourceBand>{band}</SourceBand></SimpleSource></VRTRasterBand>"
        for band in (1, 2, 3)
    )
    (folder / name).write_text(f'<VRTDataset rasterXSize="352" rasterYSize="352">{bands}</VRTDataset>')
    return folder / name


def change_a_pixel(path):
    """In the middle of a large file, keeping its size and date."""
    status = path.stat()
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.full((3, 1, 1), 77, np.uint8), window=((40, 41), (9, 10)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture(params=["source of a mosaic", "world file", "prj", "side file", "one pixel"])
def changeable(request, rgb, tmp_path):
    """An input, and a change to something that is read for it."""
    tiff = write_tif(tmp_path / "a.tif", np.tile(rgb, (1, 4, 4)) if request.param == "one pixel" else rgb)
    if request.param in ("source of a mosaic", "one pixel"):
        mosaic(tmp_path, "inner.vrt", "a.tif")
        return tiff if request.param == "one pixel" else mosaic(tmp_path, "m.vrt", "inner.vrt"), lambda: change_a_pixel(
            tiff
        )
    Image.fromarray(rgb.transpose(1, 2, 0)).save(tmp_path / "b.png")
    (tmp_path / "b.pgw").write_text("0.25\n0\n0\n-0.25\n500000\n5400000\n")
    name, text = {
        "world file": ("b.pgw", "0.25\n0\n0\n-0.25\n600000\n5400000\n"),
        "prj": ("b.prj", rasterio.CRS.from_epsg(32631).to_wkt()),
        "side file": ("b.png.aux.xml", "<PAMDataset><SRS>EPSG:32631</SRS></PAMDataset>"),
    }[request.param]
    return tmp_path / "b.png", lambda: (tmp_path / name).write_text(text)


def test_a_change_to_anything_that_was_read_is_noticed(rgb_model, changeable, tmp_path):
    path, change = changeable
    newfound.discover(rgb_model, path, tmp_path / "out")
    name_findings(tmp_path / "out")
    assert newfound.predict(rgb_model, path, tmp_path / "out")[0].skipped
    change()
    with pytest.raises(newfound.NewfoundError, match="have all changed"):
        newfound.learn(rgb_model, tmp_path / "out", steps=1)
    assert not newfound.predict(rgb_model, path, tmp_path / "out")[0].skipped


def test_another_crs_or_nodata_is_another_result(rgb_model, rgb, tmp_path):
    path = write_tif(tmp_path / "a.tif", rgb[:, :64, :64], crs=None)
    for options in ({}, {"crs": "EPSG:32631"}, {"crs": "EPSG:32631", "nodata": 0}):
        skipped = [newfound.predict(rgb_model, path, tmp_path / "out", **options)[0].skipped for _ in range(2)]
        assert skipped == [False, True]


def test_warnings_belong_to_the_result(point_model, cloud, tmp_path, run):
    path = write_las(tmp_path / "a.laz", subset(cloud, slice(None, None, 40)))
    for _ in range(2):
        status, out, err = run("predict", point_model.path, path, "--out", tmp_path / "out")
        assert status == 0 and err.count("points/m² and the model learned from") == 1
    (summary,) = newfound.predict(point_model.path, path, tmp_path / "out")
    assert "done before" in out and any("points/m²" in text for text in summary.warnings)


@pytest.fixture
def halves(cloud, tmp_path):
    east = cloud["xyz"][:, 0] > np.median(cloud["xyz"][:, 0])
    return [write_las(tmp_path / "in" / f"{name}.laz", subset(cloud, own)) for name, own in (("e", east), ("w", ~east))]


def test_no_file_is_finished_without_context_for_want_of_disk(point_model, halves, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Points, "write_halo", full)
    with pytest.raises(newfound.NewfoundError, match="2 of 2 .*No space left"):
        newfound.predict(point_model, halves, tmp_path / "out")


def test_a_file_says_that_a_failed_neighbour_lent_it_nothing(point_model, halves, tmp_path):
    east = arrays_of(halves[0])
    write_las(halves[0], east | {"xyz": east["xyz"] / (1, 1, 0.3048)})
    with pytest.raises(newfound.NewfoundError, match="1 of 2 .*e.laz") as failed:
        newfound.predict(point_model, halves, tmp_path / "out")
    assert any("had no context from" in text for text in failed.value.summaries[1].warnings)


@pytest.mark.parametrize("hide", [None, "building"])
def test_a_training_folder_is_scored_on_exactly_the_blocks_set_aside(
    lidar, tmp_path, monkeypatch, run, hide, few_samples
):
    las = laspy.read(lidar / "val.laz")
    las.classification[las.x < las.header.mins[0] + 7] = 6  # so that removing it moves the cloud's corner
    (tmp_path / "tiles").mkdir()
    las.write(tmp_path / "tiles" / "a.laz")
    prepared, train_model = [], train.train_model
    monkeypatch.setattr(train, "train_model", lambda data, *given: prepared.append(data) or train_model(data, *given))
    model = newfound.train(tmp_path / "tiles", tmp_path / "m", steps=2, hide=hide)

    renamed = shutil.copytree(tmp_path / "tiles", tmp_path / "renamed")
    status, out, _ = run(
        "evaluate", model.path, renamed, "--json", tmp_path / "f.json", "--report", tmp_path / "r.html"
    )
    figures, report = json.loads((tmp_path / "f.json").read_text()), (tmp_path / "r.html").read_text()
    aside = [prepared[0].val_crops.counts[place] for place in range(len(model.classes))]
    assert [own["count"] for own in figures["classes"].values()] == aside
    assert status == 0 and figures["split"] == "val" and "set aside" in out
    assert "set aside" in report and "test split" not in report


def test_training_data_is_called_so_whatever_the_split_is_called(point_model, lidar, tmp_path):
    for name in ("train", "test"):
        shutil.copy(lidar / f"{name}.laz", tmp_path)
        (tmp_path / f"{name}.toml").write_text(f'[classes]\nground = 2\n[[test]]\nfiles = "{name}.laz"')
    found = [newfound.evaluate(point_model, tmp_path / name) for name in ("train.toml", "test.toml", ".")]
    assert [(figures["split"], figures["measured_on"]) for figures in found] == [
        ("train", "training data"),
        ("test", "the test split"),
        ("train", "training data (1 of 2 files)"),
    ]


def test_an_older_model_never_calls_a_folder_a_test(tmp_path):
    shutil.copy(STORED / "format-1" / "tanks.laz", tmp_path)
    las = laspy.read(tmp_path / "tanks.laz")
    las.classification[:] = 2
    las.write(tmp_path / "tanks.laz")
    assert (
        "may be its training data"
        in newfound.evaluate(STORED / "format-1" / "points.safetensors", tmp_path)["measured_on"]
    )


def test_a_benchmark_on_a_folder_says_what_it_measured(lidar, tmp_path, few_samples):
    (tmp_path / "tiles").mkdir()
    shutil.copy(lidar / "val.laz", tmp_path / "tiles")
    (row,) = newfound.benchmark(tmp_path / "tiles", tmp_path / "out", hide=["building"], detectors="msp", steps=2)
    assert row["figures"]["count"] < 0.3 * len(laspy.read(lidar / "val.laz"))
    for name in ("results.md", "report.html"):
        assert "set aside" in (text := (tmp_path / "out" / name).read_text()) and "test split" not in text


def test_a_misspelt_class_weight_is_named(lidar):
    with pytest.raises(newfound.NewfoundError, match="did you mean 'building'"):
        newfound.train(lidar / "dataset.toml", steps=1, config={"training": {"class_weights": {"bilding": 2}}})


@pytest.mark.parametrize("version", [1, 2])
def test_info_gives_a_models_own_format(version):
    assert newfound.info(STORED / f"format-{version}" / "rasters.safetensors")["format"] == version


def test_training_points_are_known_again_whatever_else_has_changed(point_model, lidar, tmp_path):
    las = laspy.read(lidar / "train.laz")
    las.classification[:3] = 6
    las.points = las.points[np.arange(len(las))[::-1]]
    (tmp_path / "in").mkdir()
    las.write(tmp_path / "in" / "a.las")
    (tmp_path / "in" / "a.prj").write_text(rasterio.CRS.from_epsg(32631).to_wkt())
    newfound.predict(point_model, tmp_path / "in", tmp_path / "out")
    for folder in ("in", "out"):
        (tmp_path / "d.toml").write_text(f'[classes]\nground = 2\n[[test]]\nfiles = "{folder}/a.las"')
        assert newfound.evaluate(point_model, tmp_path / "d.toml")["split"] == "train"


def test_training_pixels_are_known_again_unless_the_splits_divide_their_labels(rgb_model, imagery, tmp_path):
    labels = read_tif(imagery / "train_labels.tif")
    write_tif(tmp_path / "a.tif", read_tif(imagery / "train_rgb.tif"), compress="lzw")
    for name, rows in (("north", slice(100, None)), ("south", slice(100))):
        own = labels.copy()
        own[:, rows] = 0
        write_tif(tmp_path / f"{name}.tif", own)
    text = '[classes]\nground = 2\n[[test]]\nfiles = "a.tif"\nlabels = "south.tif"\n'
    for more, split in (("", "train"), ('[[train]]\nfiles = "a.tif"\nlabels = "north.tif"', "test")):
        (tmp_path / "d.toml").write_text(text + more)
        assert newfound.evaluate(rgb_model, tmp_path / "d.toml")["split"] == split


def test_a_card_with_only_the_digests_of_bytes_still_knows_its_training_data(point_model, lidar):
    (step,) = point_model.card.lineage
    step = step.model_copy(update={"trained_on": [own for own in step.trained_on if own.startswith("sha256:")]})
    dataset = newfound.Dataset.open(lidar / "dataset.toml")
    assert select_labels(point_model.with_card(lineage=[step]), dataset, "train", False).is_training_data
