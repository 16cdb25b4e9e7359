"""Scoring's stages: what a model stores of them, and that every detector goes through them."""

import json
import subprocess
import sys
from contextlib import closing

import laspy
import numpy as np
import pytest
import torch
from helpers import arrays_of
from other_defaults import other_defaults
from scipy.spatial import cKDTree

import newfound
from newfound.core.classes import Labelling
from newfound.core.compute import seeded
from newfound.core.crops import UNCHANGED
from newfound.detectors import DETECTORS
from newfound.scoring.evidence import EVIDENCE
from newfound.scoring.evidence.base import Evidence
from newfound.scoring.stages import RAW, StageOptions

QUICK = {"width": 8, "training": {"crop": 32}}


@pytest.fixture(scope="module")
def corner(lidar):
    scene = arrays_of(lidar / "val.laz") | {"labels": np.array(laspy.read(lidar / "val.laz").classification)}
    return {name: values[scene["xyz"][:, 0] < scene["xyz"][:, 0].min() + 30] for name, values in scene.items()}


def train(corner, out=None, detector="fused", steps=3, **options):
    data = newfound.Dataset.from_arrays({"ground": 2, "tree": 5}, [corner])
    return newfound.train(data, out, steps=steps, config=QUICK | {"detector": detector, "detector_options": options})


@pytest.mark.parametrize("kind", ["points", "rasters"])
def test_changing_every_default_changes_no_stored_model(kind, point_model, rgb_model, cloud, rgb):
    model, scene = (point_model, cloud) if kind == "points" else (rgb_model, rgb.transpose(1, 2, 0))
    before = model.predict(scene)
    with other_defaults():
        assert DETECTORS["knn"].Options().neighbours == 2 and not StageOptions().class_offsets
        after = newfound.load(model.path).predict(scene)
    assert (after.classes == before.classes).all() and (after.score == before.score).all()


class Slope(Evidence):
    """What a new file in `scoring/evidence` would hold."""

    reads = "descriptors"

    def __init__(self, setup):
        super().__init__(setup)
        self.register_buffer("usual", torch.zeros(()))

    def fit(self, bank):
        self.usual.fill_(bank.train["descriptors"][:, 0].mean())

    def forward(self, columns):
        return (columns["descriptors"][:, 0] - self.usual).abs()


def test_a_new_kind_of_evidence_is_one_class_and_one_line(corner, tmp_path, monkeypatch, few_samples):
    earlier = train(corner, tmp_path / "earlier.safetensors").predict(corner).score
    monkeypatch.setattr("newfound.scoring.evidence.Slope", Slope, raising=False)
    monkeypatch.setitem(EVIDENCE.entries, "slope", "Slope")
    score = train(corner, tmp_path / "m.safetensors", slope=5).predict(corner).score
    assert np.abs(score - earlier).mean() > 0.01
    assert (newfound.load(tmp_path / "m.safetensors").predict(corner).score == score).all()
    assert (newfound.load(tmp_path / "earlier.safetensors").predict(corner).score == earlier).all()


def test_a_papers_detector_is_smoothed_unless_it_is_asked_for_raw(corner, few_samples):
    beside = cKDTree(corner["xyz"]).query(corner["xyz"], 9)[1][:, -1]
    staged, raw = (train(corner, detector="maxlogit", steps=12, **options) for options in ({}, RAW))
    first, second = staged.predict(corner), raw.predict(corner)
    assert raw.card.scoring.is_raw and (first.closest == second.closest).all()
    smooth, rough = (np.corrcoef(result.score, result.score[beside])[0, 1] for result in (first, second))
    assert smooth > rough


@pytest.mark.parametrize(
    "options",
    [{"decoder": "mlp"}, {"joint": False}, {"pseudo_labels": False}, {"gbd": False}, {"confidence": "maxlogit"}],
    ids=str,
)
def test_each_of_pdfs_ablations_changes_its_loss(options, point_model, corner):
    data = newfound.Dataset.from_arrays({"ground": 2, "tree": 5}, [corner])
    with closing(point_model.kind.crops(data.split("train"), Labelling.of(data.classes, data.classes), None)) as crops:
        scene = crops.batch(np.random.default_rng(0), [0, 1], 64, UNCHANGED)
    output = point_model.ready(scene)

    def loss(**given):
        with seeded(0):
            detector = DETECTORS["pdf"](point_model.network.backbone, DETECTORS["pdf"].Options(**given))
            torch.manual_seed(0)
            return detector.open_set_loss(scene, output).item()

    assert loss() == loss() != loss(**options)


PROCESS = """
import ctypes, json, os, random, sys, warnings
import numpy as np, rich.style, torch  # Rich draws a random number when it is imported

asked = []
find = ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda library, name: asked.append(name) or find(library, name)

def state():
    ours = [str(entry) for entry in warnings.filters if entry[2].__name__ == "NotGeoreferencedWarning"]
    kernels = [name for name in os.environ if "CACHE_CAPACITY" in name]
    randoms = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return [ours, kernels, "mallopt" in asked, torch.get_num_threads(), hash(str(randoms))]

before = state()
import newfound, newfound.rasters.kind
model = newfound.load(sys.argv[1])
newfound.evaluate(model, sys.argv[2])
after = state()
newfound.tune_process()
print(json.dumps([before, after, state()]))
"""


def test_the_python_calls_leave_the_callers_process_as_it_was(point_model, lidar, monkeypatch):
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        monkeypatch.delenv(name, raising=False)
    command = [sys.executable, "-c", PROCESS, point_model.path, lidar / "dataset.toml"]
    before, after, tuned = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert before == after != tuned
