"""The cells of a benchmark: what is hidden, under which protocol, and how each model is made."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from newfound.core.classes import Labelling, select
from newfound.core.errors import not_one_of
from newfound.core.kind import KINDS
from newfound.core.settings import Settings
from newfound.datasets.dataset import Dataset
from newfound.detectors import DETECTORS
from newfound.learners import LEARNERS
from newfound.model.resolve import resolve

PROTOCOLS = ("removed", "unlabelled", "exhaustive")
CLOSED_SET, RETRAINED = "closed-set", "retrained"  # the two models that learners are compared with


@dataclass
class Cell:
    scenario: str
    classes: list[str]  # that the scenario is about
    protocol: str
    label: str
    settings: Settings
    learner: str | None = None
    learning: dict[str, Any] = field(default_factory=dict)  # further options of the learner
    published: str = ""
    per_scene: bool = False  # whether its table gives means over scenes, as PDF's do


def make_cell(
    dataset: Dataset, base: Settings, hide: str, protocol: str, detector: str, learner: str | None = None
) -> Cell:
    """`hide` is `building`, `vegetation=low,high` or `none`, and `detector` may have options: `pdf:gbd=false`."""
    if protocol not in PROTOCOLS:
        raise not_one_of("protocol", protocol, PROTOCOLS)
    if learner not in (None, CLOSED_SET, RETRAINED, *LEARNERS.entries):
        raise not_one_of("learner", str(learner), (CLOSED_SET, RETRAINED, *LEARNERS.entries))
    scenario, _, members = hide.rpartition("=")
    classes = [] if members == "none" else [item.name for item in select(members, dataset.classes)]
    name, *pairs = detector.split(":")
    options = dict(base.detector_options if name == base.detector else {})
    for key, _, value in (pair.partition("=") for pair in pairs):
        try:
            options[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            options[key] = value
    hidden = [] if learner == RETRAINED else classes
    chosen = {"hide": hidden, "hidden_as": "removed" if protocol == "removed" else "unlabelled"}
    settings = base.model_copy(update=chosen | {"detector": name, "detector_options": options})
    resolve(settings, KINDS[dataset.kind])  # refuse a bad option before anything is trained
    return Cell(
        scenario or members, classes, protocol, f"{detector}, {learner}" if learner else detector, settings, learner
    )


def grid_cells(
    dataset: Dataset,
    base: Settings,
    hide: list[str],
    protocols: list[str],
    detectors: list[str],
    learners: list[str],
    seeds: int,
) -> Iterator[Cell]:
    """Every combination. By default each class with training labels is hidden in turn."""
    if not hide:
        labelling = Labelling.of(dataset.classes, dataset.classes)
        seen = {
            target
            for source in dataset.split("train")
            for target in KINDS[dataset.kind].count(source, labelling).targets
        }
        hide = [item.name for place, item in enumerate(dataset.classes) if place in seen]
    if detectors == ["all"]:
        detectors = [name for name in DETECTORS.entries if dataset.kind in DETECTORS[name].kinds]
    if learners == ["all"]:
        learners = [CLOSED_SET, RETRAINED, *LEARNERS.entries]
    for scenario, protocol, seed, detector, learner in product(
        hide, protocols, range(seeds), detectors, learners or [""]
    ):
        yield make_cell(
            dataset, base.model_copy(update={"seed": base.seed + seed}), scenario, protocol, detector, learner or None
        )
