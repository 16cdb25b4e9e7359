"""What a release wrote opens in every later one. The files in `stored/` are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from other_defaults import other_defaults

import newfound
from newfound.findings import views

STORED = Path(__file__).parent / "stored" / "format-1"


@pytest.mark.parametrize("name", ["format-1/points", "format-1/rasters", "format-2/rasters"])
def test_a_stored_model_predicts_what_it_did(name, tmp_path):
    scene = dict(np.load(STORED.parent / f"{name}.npz"))
    closest, score = scene.pop("closest"), scene.pop("score")
    newfound.load(STORED.parent / f"{name}.safetensors").save(tmp_path / "again.safetensors")
    for path in (STORED.parent / f"{name}.safetensors", tmp_path / "again.safetensors"):
        result = newfound.load(path, "cpu").predict(scene)
        assert (result.closest == closest).mean() > 0.99 and np.quantile(np.abs(result.score - score), 0.99) < 0.05
    with other_defaults():
        later = newfound.load(STORED.parent / f"{name}.safetensors", "cpu").predict(scene)
    assert (later.classes == result.classes).all() and (later.score == result.score).all()


def test_a_raster_model_of_format_1_learns(few_samples):
    scene = dict(np.load(STORED / "rasters.npz"))
    del scene["closest"]
    labels = np.where((score := scene.pop("score")) > np.median(score), 9, 0)
    data = newfound.Dataset.from_arrays({"odd": 9}, [scene | {"labels": labels}])
    learned, _ = newfound.learn(STORED / "rasters.safetensors", data, add="odd", steps=2)
    assert learned.classes[-1].name == "odd" and np.isfinite(learned.predict(scene).score).all()


def test_stored_decisions_are_listed_and_learned_from(tmp_path, few_samples):
    shutil.copytree(STORED, tmp_path / "moved")
    listed = views.listing(tmp_path / "moved" / "findings.gpkg")["findings"]
    assert listed[0]["label"] == "storage tank"
    learned, figures = newfound.learn(STORED / "points.safetensors", tmp_path / "moved", steps=2)
    assert [item.name for item in learned.classes] == ["ground", "tree", "building", "storage tank"]
    assert figures["learned"].keys() == {"storage tank"}
