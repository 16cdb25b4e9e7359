import shutil

import laspy
import numpy as np
import pytest
import torch
from conftest import RASTER_CONFIG
from helpers import arrays_of, read_tif
from other_defaults import other_defaults

import newfound
from newfound.core.crops import ANYWHERE
from newfound.core.kind import KINDS
from newfound.detectors import DETECTORS
from newfound.learners import LEARNERS
from newfound.points.crops import PointCrops
from newfound.training import loop
from newfound.training import phases as phases_module
from newfound.training import train as train_module


def arrays(kind, folder, name):
    if kind == "points":
        return arrays_of(folder / f"{name}.laz") | {
            "labels": np.array(laspy.read(folder / f"{name}.laz").classification)
        }
    return {
        "image": read_tif(folder / f"{name}_rgb.tif").transpose(1, 2, 0),
        "labels": read_tif(folder / f"{name}_labels.tif")[0],
    }


def quick(kind, **more):
    return ({"training": {"crop": 32}} if kind == "points" else RASTER_CONFIG) | more


def same(first, second):
    return first.card.calibration == second.card.calibration and first.checksum == second.checksum


def test_the_default_model_labels_the_known_and_flags_the_unknown(trained):
    model, folder = trained
    figures = newfound.evaluate(model, folder / "dataset.toml")
    assert figures["miou"] > 0.8 and figures["unknown"]["auroc"] > 0.9
    assert 0.005 < newfound.evaluate(model, folder / "dataset.toml", split="val")["false_alarms"] < 0.03


@pytest.mark.parametrize("kind", ["points", "rasters"])
def test_a_removed_class_reaches_nothing_in_the_model(town, kind, few_samples):
    def train(scramble, hidden_as):
        scenes = [arrays(kind, town[kind], name) for name in ("val", "test")]
        for scene in scenes if scramble else ():
            scene["xyz" if kind == "points" else "image"][scene["labels"] == 6] += 9
        data = newfound.Dataset.from_arrays({"ground": 2, "tree": 5, "building": 6}, scenes[:1], scenes[1:])
        return newfound.train(data, hide="Building", hidden_as=hidden_as, steps=3, config=quick(kind, detector="msp"))

    assert same(train(False, "removed"), train(True, "removed"))
    assert not same(train(False, "unlabelled"), train(True, "unlabelled"))


def test_a_killed_run_resumes_to_the_same_model_even_with_another_detector(lidar, tmp_path, monkeypatch, few_samples):
    def train(name, detector="msp"):
        return newfound.train(
            lidar / "dataset.toml", tmp_path / name, steps=8, detector=detector, config=quick("points")
        )

    whole, forward, steps = train("whole.safetensors"), loop._Loss.forward, []

    def dying(module, batch):
        steps.append(torch.initial_seed())  # which is the step's number, with the seed 0
        if len(steps) == 6:
            raise RuntimeError("killed")
        return forward(module, batch)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop._Loss, "forward", dying)
    with pytest.raises(RuntimeError, match="killed"):
        train("resumed.safetensors", "pdf")
    assert not (tmp_path / "resumed.safetensors").exists()
    assert same(train("resumed.safetensors"), whole)
    assert steps == [0, 1, 2, 3, 4, 5, 5, 6, 7]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed.safetensors", "whole.safetensors"]


def test_a_folder_trains_with_blocks_set_aside(lidar, tmp_path, capsys, few_samples):
    shutil.copy(lidar / "train.laz", tmp_path)
    model = newfound.train(tmp_path, steps=40, config=quick("points"))
    assert "set aside" in capsys.readouterr().err
    assert [item.name for item in model.classes] == ["ground", "high_vegetation", "building"]
    assert newfound.evaluate(model, tmp_path)["miou"] > 0.85


def test_exhaustive_labels_teach_none_of_these(lidar):
    scenes = [arrays("points", lidar, name) for name in ("train", "val", "test")]
    data = newfound.Dataset.from_arrays(
        {"ground": 2, "tree": 5, "building": 6}, *([scene] for scene in scenes), exhaustive=True
    )
    model = newfound.train(data, hide="building", hidden_as="unlabelled", steps=60, config=quick("points"))
    figures = newfound.evaluate(model, data)
    assert figures["exhaustive"] and figures["unknown"]["average_precision"] > 0.97
    learned, _ = newfound.learn(model, data, add="building")
    assert not torch.equal(learned.network.other.weight, model.network.other.weight)
    figures = newfound.evaluate(learned, data)["classes"]["building"]
    assert figures["iou"] > 0.85 and figures["false_alarms"] < 0.1


def record_phases(monkeypatch):
    """The phases that training plans."""
    phases, plan = [], train_module.training_phases

    def recording(*given):
        for phase, key in plan(*given):
            phases.append(phase)
            yield phase, key

    monkeypatch.setattr(train_module, "training_phases", recording)
    return phases


def test_pdfs_phase_runs_the_rest_of_one_schedule_on_random_crops_with_the_iou_term(lidar, monkeypatch, few_samples):
    phases, centres, terms = record_phases(monkeypatch), [], []
    draw, iou = PointCrops.batch, phases_module.iou_loss
    monkeypatch.setattr(PointCrops, "batch", lambda *given: centres.append(set(given[2])) or draw(*given))
    monkeypatch.setattr(phases_module, "iou_loss", lambda *given: terms.append(iou(*given)) or terms[-1])
    config = quick("points", width=8, detector="pdf", detector_options={"starts_at": 0.61})
    newfound.train(lidar / "dataset.toml", steps=10, config=config)
    assert [(phase.steps, phase.schedule_length) for phase in phases] == [(range(6), 10), (range(6, 10), 10)]
    assert centres.count({ANYWHERE}) == len(terms) == 4 and all(term.requires_grad for term in terms)


def test_calibrate_resets_the_threshold_and_nothing_else(point_model, lidar):
    survey = arrays("points", lidar, "val")
    survey["xyz"][:, 2] += np.random.default_rng(0).normal(0, 0.15, len(survey["xyz"]))
    data = newfound.Dataset.from_arrays({"ground": 2, "tree": 5, "building": 6}, val=[survey])
    before, after = (
        newfound.evaluate(m, data, split="val") for m in (point_model, newfound.calibrate(point_model, data))
    )
    assert before["false_alarms"] > 0.05 and after["false_alarms"] == pytest.approx(0.02, abs=0.01)
    assert before["miou"] == after["miou"]


def contract(kind, folder, path, config):
    """What every backbone and detector must do: train, take any size, and predict the same in any later release."""
    scene = arrays(kind, folder, "val")
    scene = {
        name: values[:160, :200] if kind == "rasters" else values[scene["xyz"][:, 0] < scene["xyz"][:, 0].min() + 30]
        for name, values in scene.items()
    }
    model = newfound.train(
        newfound.Dataset.from_arrays({"ground": 2, "tree": 5}, [scene]), path, steps=2, config=config
    )
    with other_defaults():
        loaded = newfound.load(path)
    for size in (1, 77, None):
        given = {name: values[:size] for name, values in scene.items()}
        first, second = model.predict(given), loaded.predict(given)
        assert first.score.shape == given["labels"].shape and np.isfinite(first.score).all()
        assert (first.classes == second.classes).all() and (first.score == second.score).all()
    return model, scene


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for name in DETECTORS.entries for kind in DETECTORS[name].kinds]
)
def test_every_detector_keeps_the_contract_and_survives_learning(town, tmp_path, kind, name, few_samples):
    model, scene = contract(kind, town[kind], tmp_path / "m.safetensors", quick(kind, detector=name, width=8))
    learned, _ = newfound.learn(model, newfound.Dataset.from_arrays({"building": 6}, [scene]), add="building", steps=1)
    assert np.isfinite(learned.predict(scene).score).all() and len(learned.classes) == 3


@pytest.mark.parametrize(
    "backbone",
    [
        "unet",
        "resnet18",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("densenet121", "wide_resnet50_2", "vit_tiny_patch16_224")
        ),
    ],
)
@pytest.mark.parametrize("detector", ["pdf", "coreseg"])
def test_every_raster_backbone_keeps_the_contract(imagery, tmp_path, backbone, detector, few_samples):
    config = quick(
        "rasters", backbone=backbone, detector=detector, width=8, inputs={"cell": 1 if backbone == "unet" else 2}
    )
    model, _ = contract("rasters", imagery, tmp_path / "m.safetensors", config)
    assert model.card.settings.backbone == backbone


@pytest.mark.parametrize(
    "options",
    [{"decoder": "mlp"}, {"joint": False}, {"pseudo_labels": False}, {"gbd": False}, {"confidence": "maxlogit"}],
)
def test_pdfs_ablations_keep_the_contract(lidar, tmp_path, options, few_samples):
    model, _ = contract(
        "points", lidar, tmp_path / "m.safetensors", quick("points", detector="pdf", detector_options=options)
    )
    assert options.items() <= model.network.detector.options.model_dump().items()


def test_a_local_weights_file_is_loaded_and_its_early_layers_stay_frozen(imagery, tmp_path, few_samples):
    import safetensors.torch
    import timm

    weights = timm.create_model("resnet10t").state_dict()
    safetensors.torch.save_file(weights, tmp_path / "w.safetensors")
    config = quick("rasters", backbone="resnet10t", weights=str(tmp_path / "w.safetensors"))
    config["training"] = config["training"] | {"tune_encoder": True}
    model, _ = contract("rasters", imagery, tmp_path / "m.safetensors", config)
    after = model.network.backbone.encoder.state_dict()
    assert {name.split(".")[0] for name, value in after.items() if not torch.equal(value, weights[name])} == {
        "layer3",
        "layer4",
    }


@pytest.mark.slow
def test_the_default_for_rasters_starts_from_the_pretrained_weights(imagery, rgb_model):
    import timm

    try:
        published = timm.create_model(KINDS["rasters"].defaults.backbone, pretrained=True).state_dict()
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    tuned = newfound.train(imagery / "rgb.toml", steps=2, config={"training": {"tune_encoder": True}})
    model = newfound.train(imagery / "rgb.toml", steps=60)  # with labels so few that the encoder is left as it is
    for trained in (tuned, model):
        ours = trained.network.backbone.encoder.state_dict()
        frozen = {name for name, value in ours.items() if torch.equal(value, published[name])}
        assert "conv_stem.weight" in frozen and (frozen == ours.keys()) == (trained is model)
    figures = newfound.evaluate(model, imagery / "rgb.toml")
    assert figures["miou"] > 0.8 and figures["unknown"]["auroc"] > 0.9


def test_weights_that_cannot_be_downloaded_name_the_setting(imagery, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._builder.load_pretrained", offline)
    with pytest.raises(newfound.NewfoundError, match=r'weights = "FILE.safetensors".*weights = "none"'):
        newfound.train(imagery / "dataset.toml", steps=1)


def test_coreseg_rebuilds_better_under_the_right_class(imagery, tmp_path, few_samples):
    config = RASTER_CONFIG | {"detector": "coreseg", "detector_options": {"steps": 120, "crop": 64, "width": 4}}
    model = newfound.train(imagery / "dataset.toml", steps=10, config=config)
    errors = newfound.evaluate(model, imagery / "dataset.toml", report=tmp_path / "r.html")["diagnostics"]
    assert errors["error_under_right_class"] < 0.8 * errors["error_under_wrong_classes"]
    assert "as building" in (tmp_path / "r.html").read_text()


TRANSFORMERS = ["point-transformer", "stratified-transformer"]


def on_a_transformer(lidar, path, backbone, detector):
    """A model that has kept the contract, its scene, and a dataset of a new class."""
    config = {"backbone": backbone, "detector": detector, "width": 8, "training": {"crop": 32, "batch": 2}}
    model, scene = contract("points", lidar, path / "m.safetensors", config)
    return model, scene, newfound.Dataset.from_arrays({"building": 6}, [scene])


@pytest.mark.parametrize("backbone", TRANSFORMERS)
@pytest.mark.parametrize(
    "detector",
    [
        pytest.param(name, marks=() if name in ("fused", "pdf", "openpcs") else pytest.mark.slow)
        for name in DETECTORS.entries
        if "points" in DETECTORS[name].kinds
    ],
)
def test_every_point_backbone_keeps_the_contract(lidar, tmp_path, backbone, detector, few_samples):
    model, scene, data = on_a_transformer(lidar, tmp_path, backbone, detector)
    learned, _ = newfound.learn(model, data, add="building", steps=1)
    assert np.isfinite(learned.predict(scene).score).all()


@pytest.mark.slow
@pytest.mark.parametrize("backbone", TRANSFORMERS)
def test_every_learner_teaches_a_transformer(lidar, tmp_path, backbone, few_samples):
    model, scene, data = on_a_transformer(lidar, tmp_path, backbone, "msp")
    for learner in LEARNERS.entries:
        learned, _ = newfound.learn(model, data, add="building", learner=learner, steps=1)
        assert len(learned.classes) == 3 and np.isfinite(learned.predict(scene).score).all(), learner
