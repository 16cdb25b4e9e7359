import shutil
import subprocess

import downloads
import numpy as np
import pytest
import torch
from helpers import NEWFOUND

import newfound
from newfound.core.classes import Labelling
from newfound.core.kind import KINDS
from newfound.papers.datasets import DATASETS, open_download
from newfound.papers.recipes import BOOK, open_recipe
from newfound.points.formats import open_cloud
from newfound.training.optimisers import scheduler


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in DATASETS.entries}
    for name, folder in made.items():
        getattr(downloads, name)(folder)
    return made


def counts(name, folders, split):
    dataset = open_download(name, folders[name])
    found = [
        KINDS[dataset.kind].count(source, Labelling.of(dataset.classes, dataset.classes))
        for source in dataset.split(split)
    ]
    return {
        item.name: total
        for place, item in enumerate(dataset.classes)
        if (total := sum(own.targets[place] for own in found))
    }


def test_s3dis_tests_on_area_5_and_calls_stairs_clutter(folders):
    sizes = {name: len(rows) for name, rows in downloads.small_room(5).items()}
    assert counts("s3dis", folders, "test") == sizes | {"clutter": sizes["table"]}


def test_scannet_maps_raw_categories_and_computes_normals(folders):
    objects = downloads.small_room(2)
    names = {"floor": "floor", "wall": "wall", "door": "window", "desk": "table", "chair": "sofa"}
    assert counts("scannet", folders, "test") == {name: len(objects[own]) for name, own in names.items()}
    (chunk,) = open_cloud(open_download("scannet", folders["scannet"]).split("test")[0]).chunks()
    assert np.median(np.abs(chunk["nz"][:70])) > 0.99 and (chunk["red"][:70] == objects["floor"][:70, 3]).all()


@pytest.mark.parametrize(("name", "tiles"), [("vaihingen", (10, 1, 5)), ("potsdam", (16, 2, 7))])
def test_isprs_splits_and_colours_off_the_palette(folders, name, tiles):
    for split, count in zip(("train", "val", "test"), tiles, strict=True):
        assert counts(name, folders, split) == dict.fromkeys(
            ("impervious", "building", "low_vegetation", "tree", "car"), 640 * count
        )


def test_houston_parts_the_training_mask_and_ignores_water(folders):
    train, val, test = (counts("houston", folders, split) for split in ("train", "val", "test"))
    per_pixel = 4
    assert sum(val.values()) == per_pixel * 10 * sum(column // 4 % 21 not in (0, 7) for column in range(500, 560))
    assert train["roads"] + val["roads"] == per_pixel * 60 * sum(column // 4 % 21 == 10 for column in range(560))
    assert (
        test["roads"] == per_pixel * 60 * sum(column // 4 % 21 == 10 for column in range(560, 1120))
        and "water" not in test
    )


def test_a_missing_piece_is_named_with_its_origin(folders, tmp_path):
    shutil.copytree(folders["potsdam"], tmp_path / "p", ignore=shutil.ignore_patterns("dsm_potsdam_04_10*"))
    with pytest.raises(
        newfound.NewfoundError, match="dsm_potsdam_04_10_normalized_lastools.jpg; it comes with ISPRS's 1_DSM"
    ):
        open_download("potsdam", tmp_path / "p")


@pytest.mark.parametrize("name", BOOK["recipes"])
def test_every_cell_resolves_and_the_default_is_one_more_row(folders, name):
    recipe = BOOK["recipes"][name]
    dataset, cells = open_recipe(name, folders[recipe["data"]], {})
    assert all(cell.settings.training.class_weights.keys() <= {item.name for item in dataset.classes} for cell in cells)
    assert len({(cell.scenario, cell.label) for cell in cells}) == len(recipe["hide"]) * len(recipe["rows"])
    assert all(
        bool(cell.published) != (cell.settings.detector == "fused") and cell.protocol == "unlabelled" for cell in cells
    )


DONE = np.arange(2000) / 2000
WARM, DROPS = np.minimum(1, (DONE + 1 / 2000) / 0.05), 0.1 ** ((DONE >= 0.6) * 1 + (DONE >= 0.8))
FALL = 1e-4 + (1 - 1e-4) * np.cos(np.pi / 2 * (DONE - 0.05) / 0.95) ** 2
SCHEDULES = {
    "cosine": WARM * np.cos(np.pi / 2 * DONE) ** 2,
    "steps": DROPS,
    "warm-steps": WARM * DROPS,
    "last-step": 0.1 ** (DONE >= 0.5),
    "one-cycle": np.where(DONE < 0.05, 1 - 0.9 * np.cos(np.pi / 2 * DONE / 0.05) ** 2, FALL),
    "thirds": 0.2 ** np.floor(3 * DONE),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_follows_its_formula(name):
    def rates(steps):
        optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
        schedule = scheduler(optimiser, name, steps)
        return [(optimiser.param_groups[0]["lr"], optimiser.step(), schedule.step())[0] for _ in range(steps)]

    assert rates(2000) == pytest.approx(SCHEDULES[name], abs=0.015 if name == "one-cycle" else 1e-9)
    assert all(0 < rate <= 1 for steps in range(1, 42) for rate in rates(steps))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "pdf-table2" else pytest.mark.slow) for name in BOOK["recipes"]]
)
def test_a_shortened_recipe_prints_our_figures_beside_the_published(folders, tmp_path, name, few_samples, monkeypatch):
    recipe = BOOK["recipes"][name]
    monkeypatch.setitem(recipe, "hide", recipe["hide"][:1])
    monkeypatch.setitem(BOOK["setups"]["unet-common"]["options"]["coreseg"], "width", 4)
    config = {"width": 8, "weights": "none", "training": {"batch": 2, "crop": 64, "learning_rate": 0.001}}
    monkeypatch.setitem(BOOK["setups"]["pt-s3dis"]["learning"], "learning_rate", 0.001)  # as low as training's
    rows = newfound.benchmark(folders[recipe["data"]], tmp_path, recipe=name, steps=2, config=config)
    lines = (tmp_path / "results.md").read_text().splitlines()
    assert len(rows) == len(recipe["rows"]) and all(row["figures"]["count"] for row in rows)
    assert lines[4].endswith(f"| {recipe['rows'][0]['published'].split()[0]} |") and "–" not in lines[4]


def test_the_automatic_settings_suit_indoor_scans():
    names = ("floor", "ceiling", "wall", "table", "window", "sofa")

    def scene(seed):
        objects = downloads.room(seed)
        rows = np.vstack([objects[name] for name in names])
        return {
            "xyz": rows[:, :3],
            "rgb": rows[:, 3:],
            "labels": np.repeat(np.arange(6), [len(objects[name]) for name in names]),
        }

    data = newfound.Dataset.from_arrays(
        {name: code for code, name in enumerate(names)}, [scene(0), scene(1)], [scene(2)], [scene(3)]
    )
    model = newfound.train(data, hide="window,sofa", steps=50, config={"training": {"batch": 2}})
    figures = newfound.evaluate(model, data)
    assert 0.03 <= model.card.spec["voxel"] <= 0.08 and model.card.spec["channels"] == ["colour"]
    assert figures["miou"] > 0.85 and min(own["auroc"] for own in figures["unknown_classes"].values()) > 0.9


@pytest.mark.slow
def test_two_processes_train_one_model_as_well_as_one_and_resume(point_model, lidar, tmp_path):
    import os
    import signal

    from test_batches import wait_for

    (tmp_path / "two.toml").write_text("[training]\ndevices = 2")
    out = tmp_path / "m.safetensors"
    (tmp_path / "run.py").write_text(
        "import newfound.cli, newfound.training.loop as loop\nloop.CHECKPOINT_SECONDS = 1\nnewfound.cli.main()"
    )
    options = ["--out", out, "--steps", "100", "--device", "cpu", "--config", tmp_path / "two.toml"]
    command = [NEWFOUND[0], tmp_path / "run.py", "train", lidar / "dataset.toml", *options]
    with subprocess.Popen(command, start_new_session=True) as process:
        wait_for(lambda: list(tmp_path.glob(".*/[!.]*.ckpt")) or process.poll() is not None)
        os.killpg(process.pid, signal.SIGKILL)
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "resuming" in result.stderr and result.stdout.count("Wrote") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.safetensors", "run.py", "two.toml"]
    one, two = (newfound.evaluate(model, lidar / "dataset.toml") for model in (point_model, out))
    assert two["miou"] == pytest.approx(one["miou"], abs=0.03)
    assert two["unknown"]["auroc"] == pytest.approx(one["unknown"]["auroc"], abs=0.02)
