"""A dataset made ready for training: its classes, its input spec, and its crops on disk."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from newfound.core.classes import OTHER, REMOVED, UNLABELLED, Class, Labelling, select
from newfound.core.command import warn
from newfound.core.compute import seeded
from newfound.core.console import say
from newfound.core.counts import LabelCounts
from newfound.core.crops import Crops
from newfound.core.errors import NewfoundError
from newfound.core.files import digest
from newfound.core.identity import fingerprint
from newfound.core.kind import KINDS, Kind
from newfound.core.samples import FeatureBank
from newfound.core.settings import Settings
from newfound.core.source import Source
from newfound.datasets.census import absent_classes, thin_classes, unmatched_values
from newfound.datasets.dataset import Dataset
from newfound.model.network import Network
from newfound.model.resolve import resolve


class PreparedData:
    """For one choice of hidden classes and inputs. It serves several detectors and seeds."""

    def __init__(self, dataset: Dataset, settings: Settings, work: Path, stack: ExitStack) -> None:
        start = time.monotonic()
        if not dataset.classes:
            raise NewfoundError(f"{dataset.name}: has no [classes]; list each name with its code or colour")
        self.dataset, self.work, self._settings = dataset, work, settings
        self.sources, self.aside = dataset.split("train"), "val" not in dataset.splits
        self.validation: Sequence[Source] = dataset.splits.get("val", self.sources)
        self._hidden = select(settings.hide, dataset.classes)
        kind = KINDS[dataset.kind]
        resolved, scoring = resolve(settings, kind)
        self.class_weights(settings)

        candidates = [item for item in dataset.classes if item not in self._hidden]
        self.classes = _with_labels(kind, self.sources, self._labelling(candidates), candidates, dataset)
        surveyed = list(dict.fromkeys([*self.sources, *self.validation]))
        self.kind: Kind = kind.survey(surveyed, self._labelling(self.classes), settings)
        with seeded(0):
            Network(self.kind, resolved, scoring, len(self.classes), False, False)  # refuse a bad backbone early

        self._prepare_crops(stack)
        self._announce([item for item in candidates if item not in self.classes])
        self.key = digest(list(map(fingerprint, self.sources)), self._labelling(self.classes), self.kind.spec)
        self.seconds = time.monotonic() - start
        self.banks: dict[str, tuple[FeatureBank, float]] = {}  # of each backbone so far, with the seconds it took

    def class_weights(self, settings: Settings) -> dict[str, float]:
        """By the dataset's own spelling of each name. A name that is no class's is refused."""
        given = settings.training.class_weights.items()
        return {item.name: weight for name, weight in given for item in select([name], self.dataset.classes)}

    def _labelling(self, known: Sequence[Class]) -> Labelling:
        """For the training inputs."""
        unlisted = OTHER if self.dataset.exhaustive else UNLABELLED
        hidden_as = REMOVED if self._settings.hidden_as == "removed" else unlisted
        targets = tuple(
            known.index(item) if item in known else hidden_as if item in self._hidden else unlisted
            for item in self.dataset.classes
        )
        return Labelling(self.dataset.classes, targets, unlisted, "train" if self.aside else "all")

    def _prepare_crops(self, stack: ExitStack) -> None:
        def prepare(sources: Sequence[Source], labelling: Labelling) -> Crops:
            return stack.enter_context(closing(self.kind.crops(sources, labelling, self.work)))

        self.work.mkdir(parents=True, exist_ok=True)
        self.crops = prepare(self.sources, self._labelling(self.classes))
        # Resampling, or setting blocks aside, may have taken a class's last labels.
        left = tuple(item for place, item in enumerate(self.classes) if place in self.crops.counts)
        if left and left != self.classes:
            self.crops.close()
            self.classes, self.crops = left, prepare(self.sources, self._labelling(left))
        self.val_labelling = replace(self._labelling(self.classes), part="val" if self.aside else "all")
        self.val_crops = prepare(self.validation, self.val_labelling)
        self.val_crops.generate_like(self.crops)
        for name, crops in (("training", self.crops), ("validation", self.val_crops)):
            if not any(target >= 0 for target in crops.counts):
                raise NewfoundError(
                    f"{self.dataset.name}: its {name} data has no labels of the trained classes; add some"
                )

    def _announce(self, absent: list[Class]) -> None:
        unmatched = list(unmatched_values(self.crops.unmatched, f"training {self.kind.elements}"))
        if unmatched and absent and len(self.classes) == 1 and not self.dataset.is_folder:
            raise NewfoundError(
                f"{self.dataset.name}: only {self.classes[0].name} has labels, and {unmatched[0][:-1]}; "
                "list those values under [classes]"
            )
        say(f"Classes: {', '.join(item.name for item in self.classes)}")
        say(f"Inputs: {self.kind.spec}")
        if self.aside:
            say("There is no [[val]], so one spatial block in five is set aside to set the threshold.")
        thin = thin_classes(self.classes, self.crops.counts, self.kind.elements)
        for text in (*unmatched, *absent_classes(absent, self.dataset), *thin):
            warn(text)


@contextmanager
def prepare_data(dataset: Dataset, settings: Settings, work: Path) -> Iterator[PreparedData]:
    """Checkpoints and finished phases are kept in `work`, under names that stand for the data and settings."""
    with ExitStack() as stack:
        yield PreparedData(dataset, settings, work, stack)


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
