"""The phases of training: the closed-set one, then a detector's own. Their settings are resolved ones."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from newfound.core.classes import OTHER, REMOVED
from newfound.core.crops import ANYWHERE, Changes
from newfound.core.files import digest
from newfound.core.losses import iou_loss, log_softmax, one_hot, segmentation_loss
from newfound.core.scene import Scene
from newfound.core.settings import Settings, Training
from newfound.model.network import Network
from newfound.training.loop import Phase
from newfound.training.prepared import PreparedData
from newfound.training.sampling import balanced

_HURRIED_STEPS = 100  # in 50, a table that was a fortieth of its room could be missed altogether
_TUNING_RATE_SHARE = 1 / 3  # of the closed-set rate: enough to train a new head, and to keep what the backbone knows


def training_phases(data: PreparedData, network: Network, settings: Settings) -> Iterator[tuple[Phase, str]]:
    """Each phase, with a name for all that it depends on. Detectors that start alike share the first."""
    closed_set = _closed_set_phase(data, network, settings)
    shared = settings.model_dump(exclude={"detector", "detector_options"})
    yield closed_set, digest(data.key, shared, closed_set.steps)
    if network.detector.tuning_share:
        yield _tuning_phase(data, network, settings, closed_set), digest(data.key, settings)


def _closed_set_phase(data: PreparedData, network: Network, settings: Settings) -> Phase:
    training, length, by_name = settings.training, int(settings.steps or 0), data.class_weights(settings)
    weights = torch.tensor([by_name.get(item.name, 1.0) for item in data.classes] + [1.0] * bool(network.other))
    weights[: len(data.classes)] *= _head_start(data, length)

    def loss(scene: Scene) -> Tensor:
        output = network.backbone(scene)
        of_paths, labels = (
            output.by_path(network.backbone.classifier) if output.paths else [output.logits],
            scene.labels,
        )
        if network.other:
            labels = labels.where(labels != OTHER, len(data.classes))
            of_paths = [torch.cat(both, 1) for both in zip(of_paths, output.by_path(network.other), strict=True)]
        targets = one_hot(labels, len(weights)) * weights[:, None].to(labels.device)
        return torch.stack([segmentation_loss(own, targets, with_iou=training.loss == "iou") for own in of_paths]).sum()

    share = (network.detector.tuning_share and network.detector.options.starts_at) or 1
    return Phase(
        "Training",
        range(max(round(share * length), 1)),
        length,
        float(training.learning_rate or 0),
        training,
        balanced(data.crops, training.crops_per_device(), training.crop, changes=Changes.as_trained(training)),
        loss,
        [network.backbone, *([network.other] if network.other else [])],
        settings.seed,
    )


def _head_start(data: PreparedData, steps: int) -> Tensor:
    """Class weights for a very short training, which would end before it came to the rare classes."""
    counts = torch.tensor([float(data.crops.counts[label]) for label in range(len(data.classes))])
    return (counts.mean() / counts) ** max(1 - steps / _HURRIED_STEPS, 0)


def _tuning_phase(data: PreparedData, network: Network, settings: Settings, before: Phase) -> Phase:
    detector, options = network.detector, network.detector.options
    training = before.training.model_copy(
        update=options.model_dump(include=set(Training.model_fields), exclude_none=True)
    )
    if options.starts_at:
        length, rate = before.schedule_length, before.learning_rate
        steps = range(min(before.steps.stop, length - 1), length)
    else:
        epochs = before.training.epochs
        share = options.epochs / epochs if options.epochs and epochs else detector.tuning_share
        length, rate = (
            options.steps or max(round(share * before.schedule_length), 1),
            before.learning_rate * _TUNING_RATE_SHARE,
        )
        steps = range(length)
    centres = (
        sorted(data.crops.counts.keys() - {REMOVED}) if options.unlabelled_crops else [ANYWHERE] * detector.random_crops
    )
    changes = Changes(variety=training.variety or 0, rescale=detector.rescales_objects)

    def batch(rng: np.random.Generator) -> Scene:
        def draw(count: int) -> Scene:
            return balanced(data.crops, count, training.crop, centres, changes)(rng)

        return detector.batch(draw, training.crops_per_device())

    def loss(scene: Scene) -> Tensor:
        output = network(scene)
        total = detector.loss(scene, output)
        if detector.tunes_backbone and training.loss == "iou":  # or the rare classes that it won would be lost again
            total = total + iou_loss(log_softmax(output.logits).exp(), one_hot(scene.labels, detector.classes))
        return total

    trained = [detector, *(before.trained if detector.tunes_backbone else [])]
    title = f"Training {settings.detector}"
    return Phase(title, steps, length, options.learning_rate or rate, training, batch, loss, trained, settings.seed + 1)
