"""Teaching a model new classes from their labels alone."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from newfound.core.backbone import Output
from newfound.core.classes import IGNORED, OTHER, UNLABELLED, Class, Labelling, plain, select
from newfound.core.command import warn
from newfound.core.compute import seeded
from newfound.core.crops import Changes, Crops
from newfound.core.errors import NewfoundError
from newfound.core.files import digest
from newfound.core.identity import fingerprint
from newfound.core.scene import Scene
from newfound.core.settings import Schema, Training
from newfound.core.source import Source
from newfound.datasets.census import thin_classes
from newfound.datasets.dataset import Dataset
from newfound.learners import LEARNERS
from newfound.learners.base import LearningTask
from newfound.model.file import lineage_step
from newfound.model.model import Model
from newfound.model.network import Network
from newfound.training.loop import Phase, run_phase
from newfound.training.refit import Comparison, carry_bank
from newfound.training.sampling import SAMPLES, balanced, collect

_STEP_SHARE, _RATE_SHARE = 0.28, 1.2  # of training's: with the refitting, learning then takes about half as long
_OTHER_WEIGHT = 0.1  # log odds span about twenty, and must not outweigh the new class
_FEWEST_STEPS, _MOST_STEPS = 100, 5000


class Options(Schema):
    learner: str
    steps: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    temperature: PositiveFloat = 1.0
    # For the papers' recipes.
    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    as_trained: bool = False  # with training's own optimiser, schedule and devices


@dataclass
class NewLabels:
    """New labels. The labelling numbers the model's classes first, then the new ones; IGNORED teaches nothing."""

    name: str
    classes: tuple[Class, ...]  # the new ones
    labelling: Labelling
    sources: Sequence[Source]
    validation: Sequence[Source] = ()
    complete: bool = False


def labels_from_dataset(model: Model, dataset: Dataset, add: Sequence[str]) -> NewLabels:
    if not add:
        raise NewfoundError(f"{dataset.name}: name the classes to learn from it, as in --add building")
    new = select(add, dataset.classes)
    for item in new:
        if any(plain(item.name) == plain(known.name) for known in model.classes):
            raise NewfoundError(f"the model knows '{item.name}' already; --add takes new classes")
    taken, numbered = {known.code: known.name for known in model.classes}, []
    for item in new:
        if item.code in taken and item.codes:
            raise NewfoundError(
                f"'{item.name}' has code {item.code}, which the model writes for '{taken[item.code]}'; give it another"
            )
        code = item.code if item.code not in taken else min(set(range(1, 254)) - taken.keys())
        taken[code] = item.name
        numbered.append(item.model_copy(update={"code": code}))
    targets = tuple(len(model.classes) + new.index(item) if item in new else UNLABELLED for item in dataset.classes)
    sources = dataset.split("train", "val")
    validation = dataset.splits.get("val", ()) if "train" in dataset.splits else ()
    return NewLabels(
        dataset.name, tuple(numbered), Labelling(dataset.classes, targets), sources, validation, dataset.exhaustive
    )


def learn_labels(model: Model, labels: NewLabels, options: Options, work: Path) -> tuple[Model, dict[str, Any]]:
    LEARNERS[options.learner]
    for source in (*labels.sources, *labels.validation):
        model.extent(source)
        model.check(source)
    with ExitStack() as stack, seeded(options.seed):
        crops = checks = stack.enter_context(_crops(model, labels.sources, labels.labelling, work))
        for label, item in enumerate(labels.classes, len(model.classes)):
            if label not in crops.counts:
                raise NewfoundError(
                    f"{labels.name}: nothing in its training data is labelled '{item.name}'; label some"
                )
        new_counts = {label - len(model.classes): count for label, count in crops.counts.items()}
        for text in thin_classes(labels.classes, new_counts, model.kind.elements):
            warn(text)
        taught = sorted(label for label in crops.counts if label >= 0)
        if labels.validation:
            aside = stack.enter_context(_crops(model, labels.validation, labels.labelling, work))
            checks = aside if aside.counts.keys() >= crops.counts.keys() else crops
        student = _train(model, labels, options, crops, taught, work)

        torch.manual_seed(options.seed)
        classes = (*model.classes, *labels.classes)
        bank = carry_bank(model, student.for_prediction(model.device), crops, checks, taught, options.seed)
        student.fit(bank)
        step = lineage_step(
            "learn", labels.name, labels.classes, labels.sources, method=options.learner, parent=model.checksum
        )
        card = model.card.model_copy(
            update={"classes": classes, "calibration": None, "lineage": [*model.card.lineage, step]}
        )
        learned = Model(card, student, bank, model.device_name)
        comparison = Comparison(model, learned, checks, taught, seen=checks is crops)
    figures = comparison.figures() | {"measured_on": "its training data" if checks is crops else "validation data"}
    return learned.calibrated(comparison.known()), figures


def _crops(model: Model, sources: Sequence[Source], labelling: Labelling, work: Path) -> closing[Crops]:
    """A model that was trained on small crops is sampled on small ones too."""
    crops = model.kind.crops(sources, labelling, work)
    crops.size = min(crops.size, model.card.settings.training.crop or crops.size)
    return closing(crops)


def _train(model: Model, labels: NewLabels, options: Options, crops: Crops, taught: list[int], work: Path) -> Network:
    training, old = model.card.settings.training, len(model.classes)
    if not options.as_trained:
        training = Training(batch=training.batch, crop=training.crop, weight_decay=0, optimiser="adamw")
    student = _widened(model, len(labels.classes))

    def score(scene: Scene, output: Output) -> Tensor:
        with torch.autocast(model.device.type, enabled=False):
            raw = model.ready.score(scene, output)
        return torch.from_numpy(model.result(output, raw).score).to(model.device)

    learner = LEARNERS[options.learner](
        LearningTask(
            old,
            len(labels.classes),
            options.temperature,
            crops.counts,
            labels.complete,
            model.bank.train,
            lambda labels: collect(model.ready, balanced(crops, 2, None, labels), labels, SAMPLES, options.seed, score),
            score,
        )
    )
    detector = student.detector

    def loss(scene: Scene) -> Tensor:
        with torch.no_grad():
            teacher = model.ready(scene)
        output = student(scene)
        total = learner.loss(scene, output, teacher)
        if detector.tuning_share:
            agreed = scene.valid & (scene.labels == UNLABELLED) & (output.logits.argmax(1) < old)
            relabelled = scene.relabelled(teacher.logits.argmax(1).where(agreed, scene.labels))
            total = total + detector.open_set_loss(relabelled, output if detector.tunes_backbone else output.detached())
        if student.other:
            total = total + _OTHER_WEIGHT * _other_loss(
                scene, student.other(output.hidden), output.logits.detach(), teacher
            )
        return total

    # Half of the crops are centred on the new classes, and the rest on whatever else there is.
    new, rest = [label for label in taught if label >= old], [label for label in taught if label < old]
    rest += [UNLABELLED] * (2 * len(rest) or 1) * (UNLABELLED in crops.counts)
    centres = new * max(len(rest), 1) + rest * max(len(new), 1)
    # Generated things keep the old model's answer, so that it is not forgotten how they differ from every class.
    reminders = replace(Changes.as_trained(model.card.settings.training), inliers=False)
    steps = options.steps or _steps(model, labels, options.epochs)
    heads = [*([detector] if detector.tuning_share else []), *([student.other] if student.other else [])]
    phase = Phase(
        "Learning",
        range(steps),
        steps,
        options.learning_rate or _RATE_SHARE * student.backbone.learning_rate,
        training,
        balanced(crops, training.crops_per_device(), training.crop, centres, reminders),
        loss,
        [learner.trained(student.backbone), *heads],
        options.seed,
    )
    key = digest(model.checksum, [fingerprint(source) for source in labels.sources], labels.labelling, options)
    run_phase(student, phase, model.device, work / key)
    return student


def _other_loss(scene: Scene, other: Tensor, logits: Tensor, teacher: Output) -> Tensor:
    """The "none of these" output follows the backbone as that moves, and gives up what is now a class."""
    assert teacher.other is not None
    before = teacher.other[:, 0] - teacher.logits.logsumexp(1)  # log odds, which is what its evidence measures
    is_known = scene.valid & (before < 0)
    usual = (before * is_known).sum() / is_known.sum().clamp_min(1)
    is_class = (scene.labels >= 0) | ((logits.argmax(1) >= teacher.logits.shape[1]) & (scene.labels != OTHER))
    target = before.where(~is_class, before.minimum(usual))
    errors = smooth_l1_loss(other[:, 0].float() - logits.logsumexp(1), target, reduction="none")
    counted = scene.valid & (scene.labels != IGNORED)
    return (errors * counted).sum() / counted.sum().clamp_min(1)


def _steps(model: Model, labels: NewLabels, epochs: int | None) -> int:
    settings = model.card.settings
    if epochs:
        return epochs * model.kind.steps_per_epoch(
            len(labels.sources), settings.training.batch or model.kind.defaults.batch
        )
    trained = settings.steps or 1
    return min(max(round(_STEP_SHARE * trained), min(_FEWEST_STEPS, trained)), _MOST_STEPS)


def _widened(model: Model, added: int) -> Network:
    """A copy with more classes, which at first does for the old ones what the model did."""
    card = model.card
    student = Network(
        model.kind, card.settings, card.scoring, len(card.classes) + added, card.taught_other, fresh=False
    )
    fresh = student.state_dict()
    for name, values in model.network.state_dict().items():
        owner, _, own_name = name.partition(".")
        if owner == "detector" and student.detector.tuning_share:
            student.detector.widen(own_name, values, fresh[name])
        elif owner in ("backbone", "other"):  # the rest is fitted anew
            fresh[name][tuple(map(slice, values.shape))] = values
    return student
