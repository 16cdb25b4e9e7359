"""Hides classes in turn and scores detectors. A backbone is trained once for all the detectors that start from it."""

import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from newfound.core.classes import Labelling, select
from newfound.core.console import say
from newfound.core.errors import NewfoundError, not_one_of
from newfound.core.files import digest, read_json, write_json
from newfound.core.kind import KINDS
from newfound.core.settings import Settings
from newfound.datasets.dataset import Dataset
from newfound.datasets.patterns import OUR_FOLDER
from newfound.detectors import DETECTORS
from newfound.evaluation.comparison import Run, write_comparison
from newfound.evaluation.evaluate import evaluate
from newfound.model.calibration import DEFAULT_FALSE_ALARMS
from newfound.model.model import Model
from newfound.training.train import Course, open_course

PROTOCOLS = ("removed", "unlabelled", "exhaustive")


@dataclass
class Grid:
    hide: list[str]  # scenarios: `building`, `vegetation=low,high` or `none`; by default each class
    detectors: list[str]  # names, each with any options: `pdf:gbd=false:alpha=0.04`
    protocols: list[str]
    seeds: int
    split: str


def run_benchmark(dataset: Dataset, out: Path, grid: Grid, base: Settings, device: str | None) -> list[dict[str, Any]]:
    """Models stay in `out/models` and results in the hidden state folder, so that running again resumes."""
    sources = dataset.split(grid.split)
    for protocol in set(grid.protocols) - set(PROTOCOLS):
        raise not_one_of("protocol", protocol, PROTOCOLS)
    detectors = dict(_detectors(grid.detectors, dataset.kind, base))
    data = digest(dataset.classes, {name: [s.fingerprint() for s in own] for name, own in dataset.splits.items()})
    state, runs = out / OUR_FOLDER, []
    for (scenario, hidden), protocol in product(_scenarios(grid.hide, dataset).items(), grid.protocols):
        taught = replace(dataset, exhaustive=protocol == "exhaustive")
        shared = base.model_copy(
            update={"hide": hidden, "hidden_as": "removed" if protocol == "removed" else "unlabelled"}
        )
        with ExitStack() as stack:
            course: Course | None = None
            for seed, (label, detector) in product(range(base.seed, base.seed + grid.seeds), detectors.items()):
                settings = shared.model_copy(update={"seed": seed, **detector})
                key = digest(data, protocol, settings.model_dump())
                words = "".join(c if c.isalnum() or c in "-_" else "_" for c in f"{scenario}-{protocol}-{label}-{seed}")
                path, record = (
                    out / "models" / f"{words[:100]}-{key[:8]}.safetensors",
                    state / f"{key}.{grid.split}.json",
                )
                if not record.exists():
                    say(f"\n{scenario} hidden as {protocol}: {label}, seed {seed}")
                    if not path.exists():
                        course = course or stack.enter_context(open_course(taught, shared, state))
                        model = course.teach(settings, device)
                        write_json(state / f"{key}.json", course.seconds)
                        model.save(path)
                    start = time.monotonic()
                    evaluation = evaluate(
                        Model.load(path, device),
                        dataset,
                        grid.split,
                        DEFAULT_FALSE_ALARMS,
                        len(sources[:3]),
                        True,
                    )
                    row = {
                        "hidden": scenario,
                        "hidden_classes": hidden,
                        "protocol": protocol,
                        "detector": label,
                        "seed": seed,
                    }
                    row |= {"model": path.name, "train_seconds": read_json(state / f"{key}.json")}
                    write_json(
                        record,
                        Run.of(row | {"evaluate_seconds": time.monotonic() - start}, evaluation).stored(),
                    )
                runs.append(Run.restored(read_json(record)))
    write_comparison(out, f"{Path(dataset.name).name}, {grid.split} split", runs)
    return [run.row for run in runs]


def _scenarios(given: list[str], dataset: Dataset) -> dict[str, list[str]]:
    if not given:
        labelling = Labelling.of(dataset.classes, dataset.classes)
        seen = {target for source in dataset.split("train") for target in KINDS[dataset.kind].count(source, labelling)}
        return {item.name: [item.name] for place, item in enumerate(dataset.classes) if place in seen}
    scenarios = {}
    for text in given:
        name, _, members = text.rpartition("=")
        scenarios[name or members] = (
            [] if members == "none" else [item.name for item in select(members, dataset.classes)]
        )
    return scenarios


def _detectors(given: list[str], kind: str, base: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each label with its settings, checked before any training."""
    if given == ["all"]:
        given = [name for name in DETECTORS.entries if kind in DETECTORS[name].kinds]
    for label in given:
        name, *pairs = label.split(":")
        options = dict(base.detector_options if name == base.detector else {})
        for key, _, value in (pair.partition("=") for pair in pairs):
            try:
                options[key] = tomllib.loads(f"value = {value}")["value"]
            except tomllib.TOMLDecodeError:
                options[key] = value
        if kind not in DETECTORS[name].kinds:
            raise NewfoundError(f"the {name} detector does not serve {kind}; leave it out")
        DETECTORS[name].Options.parse(options, f"options of {name}")
        yield label, {"detector": name, "detector_options": options}
