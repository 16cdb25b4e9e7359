"""Predicting many inputs: checked first, written atomically, resumed, and carried on past a bad one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from newfound.core.classes import NODATA, UNKNOWN
from newfound.core.console import Advance, progress, say, unwatched
from newfound.core.errors import NewfoundError, one_line
from newfound.core.files import atomic, check_outputs, digest, read_json, stamp, write_json
from newfound.core.kind import Block, Layout, Style, count_bytes
from newfound.core.source import Source
from newfound.datasets.patterns import OUR_FOLDER
from newfound.model.context import lenders, loan_path
from newfound.model.model import Model, Watcher

Stored = tuple[Path, str | None]  # a model's file, and the device that was asked for
Watch = Callable[[Model, "Task", Path], AbstractContextManager[Watcher]]
"""Opens a watcher that writes what it sees to the given path."""


@dataclass
class Summary:
    """How one input fared."""

    name: str
    outputs: list[Path] = field(default_factory=list)
    count: int = 0  # of points or pixels that were labelled
    shares: dict[str, float] = field(default_factory=dict)  # of each class
    unknown: float = 0.0
    error: str | None = None
    skipped: bool = False  # it was finished already


class BatchError(NewfoundError):
    """Some inputs failed. The others are finished, and `summaries` has them all."""

    def __init__(self, summaries: list[Summary]) -> None:
        failed = [summary for summary in summaries if summary.error]
        many = f"{len(failed)} of {len(summaries)} inputs failed, the first being " if len(summaries) > 1 else ""
        super().__init__(f"{many}{failed[0].error}")
        self.summaries = summaries


@dataclass
class Task:
    """All that a worker needs to predict one input."""

    source: Source
    layout: Layout
    outputs: list[Path]
    style: Style
    state: Path  # the folder of receipts and loans
    context: list[Path]
    watch: Watch | None
    key: str

    @property
    def receipt(self) -> Path:
        return self.state / f"{digest(self.outputs[0].relative_to(self.state.parent))}.json"

    @property
    def notes(self) -> Path:
        """Where the watcher writes."""
        return self.state / f"{self.key}.notes"

    def finished(self) -> Summary | None:
        receipt = read_json(self.receipt) or {}
        if receipt.get("key") != self.key or (self.watch and not self.notes.exists()):
            return None
        if receipt["outputs"] != [path.exists() and list(stamp(path)[1:]) for path in self.outputs]:
            return None
        return Summary(self.source.name, self.outputs, **receipt["summary"], skipped=True)


def predict_batch(
    model: Model, sources: Sequence[Source], out: Path, style: Style, scheduler: str | None, watch: Watch | None = None
) -> tuple[list[Summary], list[Task]]:
    """A summary of each input, in order, and the tasks of those that succeeded."""
    if out.exists() and not out.is_dir():
        raise NewfoundError(f"{out}: is a file; --out names a folder")
    out, summaries = out.absolute(), {}
    if scheduler:  # workers have other working folders
        sources = [source.absolute() for source in sources]
    layouts = {}
    for source in sources:
        try:
            layouts[source] = model.layout(source)
        except NewfoundError as error:
            summaries[source] = _failure(source, error, quiet=len(sources) == 1)
    tasks, loans = _plan(model, layouts, _output_names(model, sources), out, style, watch)
    summaries |= {task.source: summary for task in tasks if (summary := task.finished())}
    waiting = [task for task in tasks if task.source not in summaries]
    wanted = {path for task in waiting for path in task.context if not path.exists()}
    with _executor(scheduler) as executor:
        portable: Model | Stored = model
        if executor:
            portable = out / OUR_FOLDER / f"{model.checksum}.safetensors", model.device_name
            model.with_card().save(portable[0])
        with progress("Reading borders", len(wanted)) as advance:
            list(_run(executor, [partial(_lend, portable, loans[path], path) for path in sorted(wanted)], advance))
        with progress("Predicting", len(waiting)) as advance:
            for place, result in _run(executor, [partial(_predict, portable, task) for task in waiting], advance):
                source = waiting[place].source
                summaries[source] = (
                    result if isinstance(result, Summary) else _failure(source, result, len(sources) == 1)
                )
    for path in [*loans, *([portable[0]] if isinstance(portable, tuple) else [])]:
        path.unlink(missing_ok=True)
    return [summaries[source] for source in sources], [task for task in tasks if not summaries[task.source].error]


def _failure(source: Source, error: BaseException, quiet: bool) -> Summary:
    text = one_line(error) if isinstance(error, NewfoundError) else f"{source}: {one_line(error)}"
    if not quiet:
        say(f"Passing over {text}")
    return Summary(source.name, error=text)


def _output_names(model: Model, sources: Sequence[Source]) -> dict[Source, list[str]]:
    """Names that would collide keep their source suffix."""
    plain = {source: model.kind.output_names(source.name, False) for source in sources}
    uses = Counter(names[0].casefold() for names in plain.values())
    named = {source: model.kind.output_names(source.name, uses[plain[source][0].casefold()] > 1) for source in sources}
    for name, count in Counter(names[0] for names in named.values()).items():
        if count > 1:
            raise NewfoundError(f"two inputs would both be written as {name}; rename one")
    return named


def _plan(
    model: Model,
    layouts: dict[Source, Layout],
    names: dict[Source, list[str]],
    out: Path,
    style: Style,
    watch: Watch | None,
) -> tuple[list[Task], dict[Path, Source]]:
    state, tasks = out / OUR_FOLDER, []
    loans: dict[Path, Source] = {}
    for (source, layout), near in zip(
        layouts.items(), lenders(model.kind, list(layouts), list(layouts.values())), strict=True
    ):
        context = {loan_path(model.kind, other, state): other for other in near}
        key = digest(model.checksum, style, source.name, source.fingerprint(), [path.name for path in context])
        tasks.append(
            Task(source, layout, [out / name for name in names[source]], style, state, list(context), watch, key)
        )
        loans |= context
    check_outputs(
        (path for task in tasks for path in task.outputs), (path for source in names for path in source.paths)
    )
    for task in tasks:
        if (taken := next(filter(Path.exists, task.outputs), None)) and not task.receipt.exists():
            raise NewfoundError(
                f"{taken}: exists and was not written here by newfound; move it, or choose another --out"
            )
    return tasks, loans


@contextmanager
def _executor(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise NewfoundError("--scheduler needs Dask; run: pip install 'dask[distributed]'") from error
    try:
        client = Client(scheduler, timeout=15)
    except (OSError, ValueError) as error:
        raise NewfoundError(f"{scheduler}: no Dask scheduler answers there; start one with `dask scheduler`") from error
    with client:
        yield client.get_executor(pure=False)


def _run(executor: Executor | None, jobs: Sequence[Callable], advance: Advance) -> Iterator[tuple[int, Any]]:
    """Each job's place and its result, or the error that stopped it."""
    if executor is None:
        for place, job in enumerate(jobs):
            try:
                yield place, job(advance)
            except (NewfoundError, OSError, MemoryError) as error:
                yield place, error
        return
    futures = {executor.submit(job): place for place, job in enumerate(jobs)}
    for future in as_completed(futures):
        advance(1)
        yield futures[future], future.exception() or future.result()


_load = lru_cache(maxsize=1)(Model.load)


def _lend(given: Model | Stored, source: Source, path: Path, advance: Advance = unwatched) -> None:
    (given if isinstance(given, Model) else _load(*given)).kind.lend(source, path)
    advance(1)


def _predict(given: Model | Stored, task: Task, advance: Advance = unwatched) -> Summary:
    model = given if isinstance(given, Model) else _load(*given)
    context = [path for path in task.context if path.exists()]  # a damaged neighbour lends nothing
    counts = np.zeros(256, np.int64)

    def counted(blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            counts[:] += count_bytes(task.style.codes(block)[0].ravel())
            yield block

    write_json(task.receipt, {})  # from here on the outputs are ours, and unfinished
    with ExitStack() as stack:
        paths = [stack.enter_context(atomic(path)) for path in task.outputs]
        watcher = (
            stack.enter_context(task.watch(model, task, stack.enter_context(atomic(task.notes))))
            if task.watch
            else None
        )
        blocks = model.blocks(task.source, watcher, context=context, scratch=task.state, advance=advance)
        model.kind.write(task.source, counted(blocks), paths, task.style)
    total = int(counts.sum() - counts[NODATA])
    shares = {item.name: float(counts[item.code] / max(total, 1)) for item in model.classes}
    summary: dict[str, Any] = {"count": total, "shares": shares, "unknown": float(counts[UNKNOWN] / max(total, 1))}
    stamps = [stamp(path)[1:] for path in task.outputs]
    write_json(task.receipt, {"key": task.key, "outputs": stamps, "summary": summary})
    return Summary(task.source.name, task.outputs, **summary)
