"""What a release wrote opens in every later one. The files in `stored/` are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import newfound
from newfound.findings import views

STORED = Path(__file__).parent / "stored" / "format-1"


@pytest.mark.parametrize("kind", ["points", "rasters"])
def test_a_stored_model_predicts_what_it_did(kind, monkeypatch):
    monkeypatch.setenv("NEWFOUND_FLOAT32", "1")
    scene = dict(np.load(STORED / f"{kind}.npz"))
    closest, score = scene.pop("closest"), scene.pop("score")
    result = newfound.load(STORED / f"{kind}.safetensors", "cpu").predict(scene)
    assert (result.closest == closest).mean() > 0.99 and np.quantile(np.abs(result.score - score), 0.99) < 0.05


def test_stored_decisions_are_listed_and_learned_from(tmp_path, few_samples):
    shutil.copytree(STORED, tmp_path / "moved")
    listed = views.listing(tmp_path / "moved" / "findings.gpkg")["findings"]
    assert listed[0]["label"] == "storage tank"
    learned, figures = newfound.learn(STORED / "points.safetensors", tmp_path / "moved", steps=2)
    assert [item.name for item in learned.classes] == ["ground", "tree", "building", "storage tank"]
    assert figures["learned"].keys() == {"storage tank"}
