"""From a dataset to a calibrated model."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from newfound.core.classes import OTHER, REMOVED, UNLABELLED, Class, Labelling, select
from newfound.core.command import warn
from newfound.core.compute import find_device
from newfound.core.console import say
from newfound.core.errors import NewfoundError
from newfound.core.files import digest
from newfound.core.identity import fingerprint
from newfound.core.kind import KINDS, Crops, Kind, LabelCounts
from newfound.core.losses import one_hot, segmentation_loss
from newfound.core.samples import Memory
from newfound.core.scene import Scene
from newfound.core.settings import Settings, Training
from newfound.core.source import Source
from newfound.datasets.census import absent_classes, thin_classes, unmatched_values
from newfound.datasets.dataset import Dataset
from newfound.model.file import Card, lineage_step
from newfound.model.model import Model
from newfound.model.network import Network
from newfound.training.loop import Phase, run_phase
from newfound.training.sampling import SAMPLES, balanced, collect

_FEWEST_STEPS, _MOST_STEPS = 300, 50_000


class Course:
    """A dataset prepared for training under one protocol. It can teach several detectors and seeds."""

    def __init__(self, dataset: Dataset, settings: Settings, work: Path, stack: ExitStack) -> None:
        self.dataset, self.work = dataset, work
        start = time.monotonic()
        if not dataset.classes:
            raise NewfoundError(f"{dataset.name}: has no [classes]; list each name with its code or colour")
        hidden = select(settings.hide, dataset.classes)
        weighted = ((select([name], dataset.classes), own) for name, own in settings.training.class_weights.items())
        self.class_weights = {item.name: weight for items, weight in weighted for item in items}
        kind = KINDS[dataset.kind]
        sources = dataset.split("train")
        self.validation: Sequence[Source] = dataset.splits.get("val", sources)
        self.aside = aside = "val" not in dataset.splits
        unlisted = OTHER if dataset.exhaustive else UNLABELLED
        hidden_as = REMOVED if settings.hidden_as == "removed" else unlisted

        def labelling(known: Sequence[Class]) -> Labelling:
            targets = [
                known.index(c) if c in known else hidden_as if c in hidden else unlisted for c in dataset.classes
            ]
            return Labelling(dataset.classes, tuple(targets), unlisted, "train" if aside else "all")

        candidates = [item for item in dataset.classes if item not in hidden]
        self.classes = _with_labels(kind, sources, labelling(candidates), candidates, dataset)
        self.kind: Kind = kind.survey(
            list(dict.fromkeys([*sources, *self.validation])), labelling(self.classes), settings
        )
        Network(self.kind, self._resolved(settings), len(self.classes), False, False)  # refuse bad names early

        work.mkdir(parents=True, exist_ok=True)
        prepare = partial(self.kind.crops, scratch=work)
        self.crops: Crops = stack.enter_context(closing(prepare(sources, labelling(self.classes))))
        # Resampling, or setting blocks aside, may have taken a class's last labels.
        left = tuple(item for place, item in enumerate(self.classes) if place in self.crops.counts)
        if left and left != self.classes:
            self.crops.close()
            self.classes, self.crops = left, stack.enter_context(closing(prepare(sources, labelling(left))))
        self.labelling = replace(labelling(self.classes), part="val" if aside else "all")
        self.val_crops: Crops = stack.enter_context(closing(prepare(self.validation, self.labelling)))
        for name, crops in (("training", self.crops), ("validation", self.val_crops)):
            if not any(target >= 0 for target in crops.counts):
                raise NewfoundError(f"{dataset.name}: its {name} data has no labels of the trained classes; add some")
        self._announce([item for item in candidates if item not in self.classes])
        self.key = digest([fingerprint(s) for s in sources], labelling(self.classes), self.kind.recipe)
        self._preparation = time.monotonic() - start
        self._memories: dict[str, tuple[Memory, float]] = {}  # of each backbone, with the seconds it took
        self.seconds = 0.0  # what the last model would have taken with nothing prepared or trained before

    def _announce(self, absent: list[Class]) -> None:
        unmatched = list(unmatched_values(self.crops.unmatched, f"training {self.kind.elements}"))
        if unmatched and absent and len(self.classes) == 1 and not self.dataset.is_folder:
            raise NewfoundError(
                f"{self.dataset.name}: only {self.classes[0].name} has labels, and {unmatched[0][:-1]}; "
                "list those values under [classes]"
            )
        say(f"Classes: {', '.join(item.name for item in self.classes)}")
        say(f"Inputs: {self.kind.recipe}")
        if self.aside:
            say("There is no [[val]], so one spatial block in five is set aside to set the threshold.")
        thin = thin_classes(self.classes, self.crops.counts, self.kind.elements)
        for text in (*unmatched, *absent_classes(absent, self.dataset), *thin):
            warn(text)

    def _resolved(self, settings: Settings) -> Settings:
        return settings.model_copy(update={"backbone": settings.backbone or self.kind.default_backbone})

    def _steps(self, settings: Settings) -> int:
        training = settings.training
        if training.epochs and not settings.steps:
            return training.epochs * self.kind.steps_per_epoch(
                len(self.dataset.split("train")), training.batch or self.kind.default_batch
            )
        grown = round(self.kind.steps_per_root_crop * self.crops.area**0.5 / self.crops.size, -1)
        return settings.steps or int(min(max(grown, _FEWEST_STEPS), _MOST_STEPS))

    def _phases(self, network: Network, settings: Settings, steps: int) -> Iterator[tuple[Phase, str]]:
        """The closed-set phase, then any of the detector's own, each with a name for all that it depends on."""
        training, detector, batch = settings.training, network.detector, self.kind.default_batch
        rate = training.learning_rate or network.backbone.learning_rate
        shared = [network.backbone, *([network.other] if network.other else [])]
        weights = torch.tensor(
            [self.class_weights.get(item.name, 1.0) for item in self.classes] + [1.0] * bool(network.other)
        )
        loss = partial(closed_set_loss, network, weights[:, None], training.loss == "iou")
        draw = balanced(self.crops, training.crops_per_device(batch), training.crop)
        name = digest(self.key, settings.model_dump(exclude={"detector", "detector_options"}, exclude_defaults=True))
        yield Phase("Training", steps, rate, training, draw, loss, shared, settings.seed), name
        if not detector.tuning_share:
            return
        options = detector.options
        own = training.model_copy(update=options.model_dump(include=set(Training.model_fields), exclude_none=True))
        share = options.epochs / training.epochs if options.epochs and training.epochs else detector.tuning_share
        targets = sorted(self.crops.counts.keys() - {REMOVED}) if options.unlabelled_crops else ()

        def tuning_batch(rng: np.random.Generator) -> Scene:
            return detector.batch(
                lambda count: balanced(self.crops, count, own.crop, targets, rescale=detector.rescales_objects)(rng),
                own.crops_per_device(batch),
            )

        phase = Phase(
            f"Training {settings.detector}",
            options.steps or max(1, round(steps * share)),
            options.learning_rate or rate / 3,
            own,
            tuning_batch,
            lambda scene: detector.loss(scene, network(scene)),
            [detector, *(shared if detector.tunes_backbone else [])],
            settings.seed + 1,
        )
        yield phase, digest(self.key, settings)

    def _memory(self, ready: Network, settings: Settings) -> Memory:
        known, seed, crop = range(len(self.classes)), settings.seed, settings.training.crop
        count = min(settings.training.batch or self.kind.default_batch, self.kind.default_batch)
        return Memory(
            collect(ready, balanced(self.crops, count, crop), known, SAMPLES, seed),
            collect(ready, balanced(self.val_crops, count // 2 + 1, crop, augment=False), known, SAMPLES // 4, seed),
            collect(ready, self.crops.outliers, [OTHER], 2 * SAMPLES, seed),
        )

    def teach(self, settings: Settings, device_name: str | None) -> Model:
        device, start, steps = find_device(device_name), time.monotonic(), self._steps(settings)
        settings = self._resolved(settings).model_copy(update={"steps": steps})
        taught_other = OTHER in self.crops.counts
        say(f"Training {settings.backbone} for {steps} steps on {device}; detector: {settings.detector}")
        torch.manual_seed(settings.seed)
        network = Network(self.kind, settings, len(self.classes), taught_other, fresh=True)
        spared, backbone = 0.0, ""
        for phase, name in self._phases(network, settings, steps):
            spared += run_phase(network, phase, device, self.work / name)
            backbone = name if network.backbone in phase.trained else backbone

        if backbone in self._memories:
            spared += self._memories[backbone][1]
        else:
            began = time.monotonic()
            self._memories[backbone] = (
                self._memory(network.for_prediction(device), settings),
                time.monotonic() - began,
            )
        memory = self._memories[backbone][0]
        torch.manual_seed(settings.seed)
        network.detector.fit(memory)
        used = self.dataset.split("train"), self.dataset.splits.get("val", ())
        step = lineage_step(
            "train", self.dataset.name, self.classes, *used, method=settings.detector, set_aside=self.aside
        )
        if settings.weights != "none":  # a local file's path is nobody else's business
            settings = settings.model_copy(update={"weights": "pretrained"})
        card = Card(
            kind=self.kind.name,
            classes=self.classes,
            recipe=self.kind.recipe.model_dump(),
            settings=settings,
            taught_other=taught_other,
            lineage=[step],
        )
        labellings = [self.labelling] * len(self.validation)
        model = Model(card, network, memory, device_name).calibrated(self.validation, labellings)
        self.seconds = self._preparation + spared + time.monotonic() - start
        return model


@contextmanager
def open_course(dataset: Dataset, settings: Settings, work: Path) -> Iterator[Course]:
    """Checkpoints and finished phases are kept in `work`, under names that stand for the data and settings."""
    with ExitStack() as stack:
        yield Course(dataset, settings, work, stack)


def closed_set_loss(network: Network, weights: Tensor, with_iou: bool, scene: Scene) -> Tensor:
    output = network.backbone(scene)
    logits, labels = output.logits, scene.labels
    if network.other:
        labels = labels.where(labels != OTHER, logits.shape[1])
        logits = torch.cat([logits, network.other(output.hidden)], 1)
    return segmentation_loss(logits, one_hot(labels, logits.shape[1]) * weights.to(logits.device), with_iou)


def _with_labels(
    kind: type[Kind], sources: Sequence[Source], labelling: Labelling, classes: Sequence[Class], dataset: Dataset
) -> tuple[Class, ...]:
    """The classes that have training labels. Reading stops once every one has been seen."""
    counts = LabelCounts()
    for source in sources:
        counts += kind.count(source, labelling)
        if all(counts.targets[place] for place in range(len(classes))):
            break
    if found := tuple(item for place, item in enumerate(classes) if counts.targets[place]):
        return found
    unmatched = "".join(f" {text}" for text in unmatched_values(counts.unmatched, kind.elements))
    raise NewfoundError(
        f"{dataset.name}: no training element has a listed class; check [classes] against the labels.{unmatched}"
    )
