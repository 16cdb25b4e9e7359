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
from newfound.core.outputs import OUR_FOLDER, Claim, locked
from newfound.datasets.dataset import Dataset
from newfound.evaluation.comparison import Run, comparison_files, comparison_names
from newfound.evaluation.evaluate import evaluate
from newfound.evaluation.grid import Cell
from newfound.learners import LEARNERS
from newfound.model.calibration import DEFAULT_FALSE_ALARMS
from newfound.model.model import Model
from newfound.training.launch import is_main_process
from newfound.training.learn import Options, dataset_lesson, learn_lesson
from newfound.training.train import Course, open_course


class _Bench:
    """Models stay in `out/models`, and results in the hidden state folder, so that running again resumes."""

    def __init__(self, dataset: Dataset, out: Path, device: str | None, stack: ExitStack) -> None:
        self.dataset, self.out, self.state, self.device, self.stack = dataset, out, out / OUR_FOLDER, device, stack
        self.data = digest(
            dataset.classes, {name: [fingerprint(s) for s in own] for name, own in dataset.splits.items()}
        )
        self._course: tuple[str, Course] | None = None

    def key(self, cell: Cell) -> str:
        return digest(
            self.data,
            cell.protocol,
            cell.settings,
            *([cell.learner, cell.learning] if cell.learner in LEARNERS.entries else []),
        )

    def model(self, cell: Cell) -> tuple[Model, float]:
        """The cell's model, and the seconds that it took to train or to learn."""
        key = self.key(cell)
        for path in self.out.glob(f"models/*-{key[:8]}.safetensors"):
            return Model.load(path, self.device), read_json(self.state / f"{key}.json")
        if cell.learner in LEARNERS.entries:
            teacher, start = self.model(replace(cell, learner=None, label=cell.settings.detector))[0], time.monotonic()
            options = Options.parse({"learner": cell.learner, "seed": cell.settings.seed} | cell.learning, "options")
            model = learn_lesson(teacher, dataset_lesson(teacher, self.dataset, cell.classes), options, self.state)[0]
            seconds = time.monotonic() - start
        else:
            course = self.course(cell)
            model, seconds = course.teach(cell.settings, self.device), course.seconds
        if is_main_process(cell.settings.training):
            words = f"{cell.scenario}-{cell.protocol}-{cell.label}-{cell.settings.seed}"
            name = "".join(letter if letter.isalnum() or letter == "-" else "_" for letter in words)[:100]
            write_json(self.state / f"{key}.json", seconds)
            model.save(self.out / "models" / f"{name}-{key[:8]}.safetensors")
        return model, seconds

    def course(self, cell: Cell) -> Course:
        """The prepared data, which is kept for as long as the following cells can use it."""
        key = digest(cell.protocol, cell.settings.hide, cell.settings.inputs)
        if self._course is None or self._course[0] != key:
            self.stack.close()
            dataset = replace(self.dataset, exhaustive=cell.protocol == "exhaustive")
            self._course = key, self.stack.enter_context(open_course(dataset, cell.settings, self.state))
        return self._course[1]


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
                (model, seconds), start = bench.model(cell), time.monotonic()
                if not is_main_process(cell.settings.training):
                    continue
                evaluation = evaluate(model, dataset, split, DEFAULT_FALSE_ALARMS, pictures=3, fragments=True)
                row = {
                    "model": model.path and model.path.name,
                    "train_seconds": seconds,
                    "evaluate_seconds": time.monotonic() - start,
                }
                write_json(record, Run.of(row, evaluation, cell.classes).stored())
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
                "kind": dataset.kind,
            }
            runs.append(run)
    return runs
