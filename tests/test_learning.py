import json

import laspy
import numpy as np
import pytest
import torch
from conftest import RASTER_CONFIG, made_once
from helpers import arrays_of

import newfound
from newfound.detectors.coreseg import Coreseg

TANK = 64


@pytest.fixture(scope="module")
def industrial(lidar):
    return arrays_of(lidar / "industrial.laz") | {
        "labels": np.array(laspy.read(lidar / "industrial.laz").classification)
    }


def learn(model, scene, **options):
    data = newfound.Dataset.from_arrays({"ground": 2, "tree": 5, "building": 6, "storage_tank": TANK}, [scene])
    return newfound.learn(model, data, add="storage_tank", **options)[0]


def learn_tanks(model, folder):
    """The figures that `learn` printed, and those on the test district before and after."""

    def make(path):
        stored = model.path.read_bytes()
        _, printed = newfound.learn(model.path, folder / "tanks.toml", out, add="storage_tank")
        assert model.path.read_bytes() == stored
        path.write_text(json.dumps([printed, *(newfound.evaluate(m, folder / "dataset.toml") for m in (model, out))]))

    out = folder / "tanks.safetensors"
    figures = json.loads(made_once(folder / "tanks.json", make).read_text())
    return newfound.load(out), *figures


def test_a_learned_class_is_no_longer_flagged_in_another_district(trained):
    _, _, before, after = learn_tanks(*trained)
    assert after["classes"]["storage_tank"]["false_alarms"] < 0.2 < before["recall"] and after["false_alarms"] < 0.05


def test_a_learned_class_is_labelled_and_no_longer_flagged(trained):
    model, folder = trained
    learned, printed, before, after = learn_tanks(model, folder)
    assert after["classes"]["storage_tank"]["iou"] > 0.8 and printed["learned"]["storage_tank"]["recall"] > 0.85
    taught = [newfound.evaluate(m, folder / "tanks.toml", split="train") for m in (model, learned)]
    assert taught[0]["recall"] > 0.9 and taught[1]["classes"]["storage_tank"]["false_alarms"] < 0.1
    assert taught[1]["false_alarms"] < 0.07
    assert all(after["classes"][name]["iou"] > own["iou"] - 0.06 for name, own in before["classes"].items())
    assert newfound.load(model.path).checksum == model.checksum
    lineage = newfound.info(learned.path)["lineage"]
    assert [step["command"] for step in lineage] == ["train", "learn"] and lineage[1]["parent"] == model.checksum


def test_scrambling_the_old_labels_changes_nothing(point_model, industrial, few_samples):
    labels = industrial["labels"]
    scrambled = np.where(labels == TANK, TANK, np.random.default_rng(0).integers(0, 8, len(labels)))
    assert (
        learn(point_model, industrial, steps=4).checksum
        == learn(point_model, industrial | {"labels": scrambled}, steps=4).checksum
    )


def recall_from_a_quarter(learner, model, industrial):
    """Of the tanks, after learning from four copies of their district of which one is labelled."""
    tanks = industrial["labels"] == TANK
    twins = {name: np.concatenate([values] * 4) for name, values in industrial.items()}
    twins["xyz"][:, 0] += np.repeat(np.arange(4) * 500, len(tanks))
    twins["labels"][len(tanks) :] = 0
    path = model.path.with_name(f"quarter-{learner}.safetensors")
    learned = newfound.load(made_once(path, lambda out: learn(model, twins, learner=learner).save(out)))
    return (learned.predict(industrial).closest[tanks] == TANK).mean()


def test_unlabelled_objects_of_the_new_class_are_not_taught_as_negatives(point_model, industrial):
    assert recall_from_a_quarter("default", point_model, industrial) > 0.95


def test_the_default_learner_finds_as_much_as_pdfs_from_partial_labels(point_model, industrial):
    default, pdf = (recall_from_a_quarter(name, point_model, industrial) for name in ("default", "pdf"))
    assert default >= pdf


def test_classes_are_learned_in_turn_and_the_rest_stay_unknown(lidar):
    model = newfound.train(lidar / "dataset.toml", hide="building,tree", steps=40)
    ground = newfound.evaluate(model, lidar / "dataset.toml")
    assert ground["false_alarms"] < 0.15 and ground["recall"] > 0.9  # though it never saw anything stand on it
    for name in ("tree", "building"):
        model, _ = newfound.learn(model, lidar / "dataset.toml", add=name)
        figures = newfound.evaluate(model, lidar / "dataset.toml")
        assert figures["classes"][name]["iou"] > 0.9 and figures["classes"][name]["false_alarms"] < 0.1
        assert figures["unknown_classes"]["storage_tank"]["auroc"] > 0.85
    assert figures["false_alarms"] < 0.05 and len(model.card.lineage) == 3


def test_feature_extraction_moves_only_the_new_output(point_model, industrial, few_samples):
    after = learn(point_model, industrial, learner="feature-extraction", steps=5).network.backbone.state_dict()
    for name, before in point_model.network.backbone.state_dict().items():
        assert torch.equal(after[name][:3] if name.startswith("classifier") else after[name], before), name


@pytest.mark.parametrize(
    ("dataset", "options", "cause"),
    [
        ("tanks", {}, "--add"),
        ("tanks", {"add": "tree"}, "knows 'tree' already"),
        ("tanks", {"add": "storage_tank", "learner": "lfw"}, "did you mean 'lwf'"),
        ("dataset", {"add": "storage_tank"}, "nothing in its training data is labelled"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(point_model, lidar, tmp_path, dataset, options, cause):
    with pytest.raises(newfound.NewfoundError, match=cause):
        newfound.learn(point_model, lidar / f"{dataset}.toml", tmp_path / "m.safetensors", **options)
    assert not list(tmp_path.iterdir())


def test_learning_gives_the_backbone_no_gradient_from_a_detector_that_leaves_it_alone(
    imagery, monkeypatch, few_samples
):
    config = RASTER_CONFIG | {"detector": "coreseg", "detector_options": {"steps": 1, "width": 4}}
    model = newfound.train(imagery / "dataset.toml", steps=2, config=config)

    def learned_backbone():
        learned, _ = newfound.learn(model, imagery / "tanks.toml", add="storage_tank", steps=2)
        return torch.cat([weight.flatten() for weight in learned.network.backbone.parameters()])

    first, loss = learned_backbone(), Coreseg.loss
    monkeypatch.setattr(Coreseg, "loss", lambda *given: -loss(*given))
    assert torch.allclose(first, learned_backbone(), atol=1e-3)
