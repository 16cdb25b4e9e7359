"""Which of a dataset's labels a model has seen, so that figures from them never pass for a test."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from newfound.core.classes import Class, Labelling, plain
from newfound.core.identity import labelled_content, measurements
from newfound.core.source import Source
from newfound.datasets.dataset import Dataset
from newfound.model.model import Model

# What an input was to the model, from the most used to the least, with the split that its figures then belong to.
_ROLES = {
    "trained": ("train", "training data"),
    "set aside": ("val", "the blocks that were set aside in training, which set the threshold"),
    "validated": ("val", "validation data, which set the threshold"),
    "unrecorded": ("all", "files that may be its training data; a model this old does not record which those were"),
}


@dataclass
class Selection:
    """The labels to measure a model against."""

    classes: tuple[Class, ...]  # the model's, then those unknown to it
    sources: Sequence[Source]
    labellings: list[Labelling]  # for each source
    split: str  # what they really are: "test" only if the model has seen none of them
    description: str  # the same in words
    is_training_data: bool = False


def select_labels(model: Model, dataset: Dataset, split: str, set_aside: bool) -> Selection:
    """With `set_aside`, an input that the model was trained on counts only where training left it out."""
    dataset = dataset.named_as(model.classes)
    sources, names = dataset.split(split), {plain(item.name) for item in model.classes}
    classes = (*model.classes, *(item for item in dataset.classes if plain(item.name) not in names))
    whole = Labelling.of(dataset.classes, classes)
    removed = set(map(plain, model.card.settings.hide)) if model.card.settings.hidden_as == "removed" else ()
    aside = replace(
        whole, part="val", off_grid=tuple(p for p, item in enumerate(classes) if plain(item.name) in removed)
    )

    shared = _shared_images(dataset, split)
    roles = [_role(model, dataset, source, source.files in shared) for source in sources]
    roles = ["trained" if role == "set aside" and not set_aside else role for role in roles]
    labellings = [aside if role == "set aside" else whole for role in roles]
    counts = Counter(roles)
    seen = [role for role in _ROLES if counts[role]]
    if not seen:
        description = "files that it was not trained on" if dataset.is_folder else f"the {split} split"
        return Selection(classes, sources, labellings, split, description)
    parts = [_ROLES[role][1] + f" ({counts[role]} of {len(roles)} files)" * (len(counts) > 1) for role in seen]
    return Selection(classes, sources, labellings, _ROLES[seen[0]][0], " and ".join(parts), seen[0] == "trained")


def _shared_images(dataset: Dataset, split: str) -> set[tuple[Path, ...]]:
    """Images that an earlier split lists with other label files, so that only the labels tell the splits apart."""

    def label_files(source: Source) -> set[tuple[Path, str | None]]:
        return {(own.path, own.layer) for own in source.labels} if isinstance(source.labels, tuple) else set()

    own = {source.files: label_files(source) for source in dataset.split(split)}
    earlier = {"val": ["train"], "test": ["train", "val"]}.get(split, [])
    others = (source for name in earlier for source in dataset.splits.get(name, ()))
    return {other.files for other in others if own.get(other.files) and not own[other.files] & label_files(other)}


def _role(model: Model, dataset: Dataset, source: Source, is_shared: bool) -> str | None:
    steps, own = model.card.lineage, {labelled_content(source)}
    if not is_shared and any(step.trained_on or step.validated_on for step in steps):
        own.add(measurements(source))
    uses = {step.set_aside for step in steps if own.intersection(step.trained_on)}
    if uses:
        return "trained" if False in uses else "set aside"
    if any(own.intersection(step.validated_on) for step in steps):
        return "validated"
    if dataset.is_folder and steps and not steps[0].trained_on:  # before format 3, only the folder's name was kept
        return "set aside" if steps[0].data == Path(dataset.name).name else "unrecorded"
    return None
