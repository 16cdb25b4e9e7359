"""Runs a benchmark's cells. A backbone is trained once for all the detectors and learners that start from it."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from newfound.core.console import say
from newfound.core.files import digest, read_json, write_json
from newfound.core.identity import fingerprint
from newfound.core.kind import KINDS
from newfound.core.outputs import OUR_FOLDER, Claim, locked
from newfound.datasets.dataset import Dataset
from newfound.evaluation.comparison import Run, comparison_files, comparison_names, hidden_ranking
from newfound.evaluation.evaluate import evaluate
from newfound.evaluation.grid import Cell
from newfound.learners import LEARNERS
from newfound.model.model import Model
from newfound.model.resolve import resolve
from newfound.scoring.calibration import DEFAULT_FALSE_ALARMS
from newfound.scoring.stages import RAW
from newfound.training.launch import is_main_process
from newfound.training.learn import Options, labels_from_dataset, learn_labels
from newfound.training.prepared import PreparedData, prepare_data
from newfound.training.train import train_model


class _Bench:
    """Models stay in `out/models`, and results in the hidden state folder, so that running again resumes."""

    def __init__(self, dataset: Dataset, out: Path, device: str | None, stack: ExitStack) -> None:
        self.dataset, self.out, self.state, self.device, self.stack = dataset, out, out / OUR_FOLDER, device, stack
        self.data = digest(
            dataset.classes, {name: [fingerprint(s) for s in own] for name, own in dataset.splits.items()}
        )
        self._prepared: tuple[str, PreparedData] | None = None

    def key(self, cell: Cell) -> str:
        """Of resolved values, so that a changed default is another model."""
        kind = KINDS[self.dataset.kind]
        learning = [cell.learner, cell.learning] if cell.learner in LEARNERS.entries else []
        return digest(self.data, cell.protocol, *resolve(cell.settings, kind), kind.defaults, learning)

    def other_way(self, cell: Cell) -> tuple[bool, Cell]:
        """Whether the cell's score is raw, and the same cell with its last two stages switched."""
        is_raw = resolve(cell.settings, KINDS[self.dataset.kind])[1].is_raw
        own = {name: value for name, value in cell.settings.detector_options.items() if name not in RAW}
        settings = cell.settings.model_copy(update={"detector_options": own if is_raw else own | RAW})
        return is_raw, replace(cell, settings=settings)

    def model(self, cell: Cell) -> tuple[Model, float]:
        """The cell's model, and the seconds that it took to train or to learn."""
        key = self.key(cell)
        for path in self.out.glob(f"models/*-{key[:8]}.safetensors"):
            return Model.load(path, self.device), read_json(self.state / f"{key}.json")
        if cell.learner in LEARNERS.entries:
            teacher, start = self.model(replace(cell, learner=None, label=cell.settings.detector))[0], time.monotonic()
            options = Options.parse({"learner": cell.learner, "seed": cell.settings.seed} | cell.learning, "options")
            model = learn_labels(
                teacher, labels_from_dataset(teacher, self.dataset, cell.classes), options, self.state
            )[0]
            seconds = time.monotonic() - start
        else:
            model, seconds = self.trained(cell)
        if is_main_process(cell.settings.training):
            words = f"{cell.scenario}-{cell.protocol}-{cell.label}-{cell.settings.seed}"
            name = "".join(letter if letter.isalnum() or letter == "-" else "_" for letter in words)[:100]
            write_json(self.state / f"{key}.json", seconds)
            model.save(self.out / "models" / f"{name}-{key[:8]}.safetensors")
        return model, seconds

    def trained(self, cell: Cell) -> tuple[Model, float]:
        return train_model(self.prepared(cell), cell.settings, self.device)

    def prepared(self, cell: Cell) -> PreparedData:
        """The prepared data, which is kept for as long as the following cells can use it."""
        key = digest(cell.protocol, cell.settings.hide, cell.settings.inputs)
        if self._prepared is None or self._prepared[0] != key:
            self.stack.close()
            dataset = replace(self.dataset, exhaustive=cell.protocol == "exhaustive")
            self._prepared = key, self.stack.enter_context(prepare_data(dataset, cell.settings, self.state))
        return self._prepared[1]


def run_benchmark(
    dataset: Dataset, out: Path, cells: Sequence[Cell], split: str, device: str | None
) -> list[dict[str, Any]]:
    dataset.split(split)
    if not all(is_main_process(cell.settings.training) for cell in cells):
        _run_cells(dataset, out, cells, split, device)
        return []
    claims = {name: Claim.of_file(out / name, "benchmark") for name in comparison_names(c.protocol for c in cells)}
    with locked(out / OUR_FOLDER, out):
        for claim in claims.values():
            claim.check()
        runs = _run_cells(dataset, out, cells, split, device)
        for name, data in comparison_files(Path(dataset.name).name, runs).items():
            claims[name].write(data)
    return [run.row for run in runs]


def _run_cells(dataset: Dataset, out: Path, cells: Sequence[Cell], split: str, device: str | None) -> list[Run]:
    runs = []
    with ExitStack() as stack:
        bench = _Bench(dataset, out, device, stack)
        for cell in cells:
            record = bench.state / f"{bench.key(cell)}.{digest(split, cell.classes)}.json"
            if not record.exists():
                say(f"\n{cell.scenario} hidden as {cell.protocol}: {cell.label}, seed {cell.settings.seed}")
                model, seconds = bench.model(cell)
                if not is_main_process(cell.settings.training):
                    continue
                write_json(record, _measure(bench, cell, model, split, seconds).stored())
            run = Run.restored(read_json(record))
            run.row |= {
                "hidden": cell.scenario,
                "hidden_classes": cell.classes,
                "protocol": cell.protocol,
                "method": cell.label,
            }
            run.row |= {
                "learner": cell.learner,
                "seed": cell.settings.seed,
                "published": cell.published,
                "per_scene": cell.per_scene,
            }
            runs.append(run)
    return runs


def _measure(bench: _Bench, cell: Cell, model: Model, split: str, train_seconds: float) -> Run:
    start = time.monotonic()
    evaluation = evaluate(model, bench.dataset, split, DEFAULT_FALSE_ALARMS, pictures=3, fragments=True)
    row: dict[str, Any] = {"model": model.path and model.path.name, "raw_ranking": None, "smoothed_ranking": None}
    row |= {"train_seconds": train_seconds, "evaluate_seconds": time.monotonic() - start}
    if not cell.learner and cell.classes:
        # The phases of its training are on disk, so the other model costs only its calibration.
        is_raw, other = bench.other_way(cell)
        rankings = (evaluation, evaluate(bench.trained(other)[0], bench.dataset, split, DEFAULT_FALSE_ALARMS))
        own, others = (hidden_ranking(found, cell.classes).figures() for found in rankings)
        row |= {"raw_ranking": own if is_raw else others, "smoothed_ranking": others if is_raw else own}
    return Run.of(row, evaluation, cell.classes)
