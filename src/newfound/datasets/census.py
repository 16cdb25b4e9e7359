"""How many usable labels a dataset has, and what is amiss with them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from newfound.core.classes import Class, Labelling
from newfound.core.command import warn
from newfound.core.counts import LabelCounts
from newfound.core.kind import KINDS
from newfound.datasets.dataset import Dataset

TOO_FEW = 100  # points or pixels; a class with fewer is learned by heart, if at all
_MOST_NAMED = 8  # unmatched values


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    kind, labelling = KINDS[dataset.kind], Labelling.of(dataset.classes, dataset.classes)
    splits: dict[str, dict[str, Any]] = {}
    problems: list[str] = []
    for split, sources in dataset.splits.items():
        counts = sum((kind.count(source, labelling) for source in sources if split != "predict"), LabelCounts())
        labelled = {item.name: count for place, item in enumerate(dataset.classes) if (count := counts.targets[place])}
        splits[split] = {"files": len(sources), "labelled": labelled}
        if counts.unmatched:
            splits[split]["unmatched"] = dict(counts.unmatched.most_common(_MOST_NAMED))
        problems += unmatched_values(counts.unmatched, f"{kind.elements} of [[{split}]]")
        if split == "train":
            problems += thin_classes(dataset.classes, counts.targets, kind.elements)
            problems += absent_classes([item for item in dataset.classes if item.name not in labelled], dataset)
    for text in problems:
        warn(text)
    used = {name for split in splits.values() for name in split["labelled"]}
    classes = {item.name: item.code for item in dataset.classes if item.name in used or not dataset.is_folder}
    return {"kind": kind.name, "classes": classes, "exhaustive": dataset.exhaustive, "splits": splits}


def unmatched_values(unmatched: Counter[str], elements: str) -> Iterator[str]:
    if unmatched:
        common = ", ".join(f"{value} ({count:,})" for value, count in unmatched.most_common(4))
        yield f"{unmatched.total():,} {elements} match no class and are unlabelled, most of them {common}."


def thin_classes(classes: Sequence[Class], counts: Mapping[int, int], elements: str) -> Iterator[str]:
    for place, item in enumerate(classes):
        if 0 < counts.get(place, 0) < TOO_FEW:
            yield f"Only {counts[place]} training {elements} are {item.name}: too few to learn it; label more."


def absent_classes(absent: Sequence[Class], dataset: Dataset) -> Iterator[str]:
    if absent and not dataset.is_folder:
        yield f"No training labels for {', '.join(item.name for item in absent)}: unknown to a model of this data."
