"""From prepared data to a calibrated model."""

import time
from dataclasses import replace

from newfound.core.classes import OTHER
from newfound.core.compute import find_device, seeded
from newfound.core.console import say
from newfound.core.crops import UNCHANGED, Changes
from newfound.core.samples import FeatureBank
from newfound.core.settings import Settings, Training
from newfound.model.file import Card, lineage_step
from newfound.model.model import Model
from newfound.model.network import Network
from newfound.model.resolve import resolve
from newfound.training.loop import run_phase
from newfound.training.paths import weigh_paths
from newfound.training.phases import training_phases
from newfound.training.prepared import PreparedData
from newfound.training.sampling import SAMPLES, balanced, collect
from newfound.training.threshold import known_scores

_MOST_STEPS = 50_000


def train_model(data: PreparedData, given: Settings, device_name: str | None) -> tuple[Model, float]:
    """The model, and the seconds that it would have taken with nothing prepared or trained before."""
    device, start = find_device(device_name), time.monotonic()
    settings, scoring = resolve(given, data.kind)
    settings = settings.model_copy(update={"steps": _steps(data, settings), "training": _training(data, settings)})
    exhaustive = OTHER in data.crops.counts
    taught_other = exhaustive or bool(settings.training.generated)
    if len(data.classes) == 1 and not taught_other:
        settings = _without_features(settings, given)
    say(f"Training {settings.backbone} for {settings.steps} steps on {device}; detector: {settings.detector}")
    with seeded(settings.seed):
        network = Network(data.kind, settings, scoring, len(data.classes), taught_other, fresh=True)
        spared, backbone_key = 0.0, ""
        for phase, key in training_phases(data, network, settings):
            spared += run_phase(network, phase, device, data.work / key)
            if not backbone_key:
                weigh_paths(network, data, settings, device)
            backbone_key = key if network.backbone in phase.trained else backbone_key
        if backbone_key in data.banks:
            spared += data.banks[backbone_key][1]
        else:
            began, bank = time.monotonic(), _feature_bank(data, network.for_prediction(device), settings)
            data.banks[backbone_key] = bank, time.monotonic() - began
    bank = data.banks[backbone_key][0]
    with seeded(settings.seed):
        network.fit(bank)

    used = data.sources, data.dataset.splits.get("val", ())
    step = lineage_step("train", data.dataset.name, data.classes, *used, method=settings.detector, set_aside=data.aside)
    if settings.weights != "none":  # a local file's path is nobody else's business
        settings = settings.model_copy(update={"weights": "pretrained"})
    card = Card(
        kind=data.kind.name,
        classes=data.classes,
        spec=data.kind.spec.model_dump(),
        settings=settings,
        scoring=scoring.model_copy(update={"smoothing": network.smoothing}),
        taught_other=taught_other,
        exhaustive=exhaustive,
        lineage=[step],
    )
    model = Model(card, network, bank, device_name)
    model = model.calibrated(known_scores(model, data))
    return model, data.seconds + spared + time.monotonic() - start


def _without_features(settings: Settings, given: Settings) -> Settings:
    """One class alone trains nothing. Its features stay random, and would flag all that lies near an unknown."""
    if "features" not in settings.detector_options.keys() - given.detector_options.keys():
        return settings
    return settings.model_copy(update={"detector_options": {**settings.detector_options, "features": 0}})


def _training(data: PreparedData, settings: Settings) -> Training:
    if settings.training.tune_encoder is not None:
        return settings.training
    return settings.training.model_copy(update={"tune_encoder": data.crops.labelled >= data.kind.defaults.tuned_from})


def _steps(data: PreparedData, settings: Settings) -> int:
    training, kind = settings.training, data.kind
    if training.epochs and not settings.steps:
        return training.epochs * kind.steps_per_epoch(len(data.sources), int(training.batch or 1))
    grown = round(kind.defaults.steps_per_root_crop * data.crops.area**0.5 / data.crops.size, -1)
    return settings.steps or int(min(max(grown, kind.defaults.fewest_steps), _MOST_STEPS))


def _feature_bank(data: PreparedData, ready: Network, settings: Settings) -> FeatureBank:
    known, seed, crop = range(len(data.classes)), settings.seed, settings.training.crop
    count = min(int(settings.training.batch or 1), data.kind.defaults.batch)  # a cluster's batch need not fit here
    varied = replace(Changes.as_trained(settings.training), foreign=data.kind.defaults.foreign_bank)
    return FeatureBank(
        collect(ready, balanced(data.crops, count, crop, changes=varied), known, SAMPLES, seed),
        collect(ready, balanced(data.val_crops, count // 2 + 1, crop, changes=UNCHANGED), known, SAMPLES // 4, seed),
        collect(ready, data.crops.outliers, [OTHER], 2 * SAMPLES, seed),
    )
