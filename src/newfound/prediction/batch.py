"""Predicting many inputs: checked first, resumed, and carried on past a bad one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from newfound.core.command import holding_warnings, warn
from newfound.core.console import say
from newfound.core.errors import NewfoundError, one_line
from newfound.core.extent import Extent
from newfound.core.files import digest
from newfound.core.identity import files_read, fingerprint
from newfound.core.outputs import OUR_FOLDER, check_not_inputs, locked
from newfound.core.results import OutputOptions
from newfound.core.source import Source
from newfound.model.model import Model
from newfound.prediction.neighbours import halo_path, neighbours_of
from newfound.prediction.runners import Runner, open_runner
from newfound.prediction.summary import Summary
from newfound.prediction.task import Task, Watch, write_halo


@contextmanager
def predict_batch(
    model: Model,
    sources: Sequence[Source],
    out: Path,
    options: OutputOptions,
    scheduler: str | None,
    watch: Watch | None = None,
) -> Iterator[tuple[list[Summary], list[Task]]]:
    """Yield a summary of each input, in order, and the tasks of those that succeeded. `out` stays locked meanwhile."""
    if out.exists() and not out.is_dir():
        raise NewfoundError(f"{out}: is a file; --out names a folder")
    if scheduler:  # workers have other working folders
        sources = [source.absolute() for source in sources]
    batch = _Batch(model, sources, out.absolute(), options, watch)
    if not batch.tasks:
        yield batch.outcome()
        return
    with locked(batch.state, out):
        batch.skip_finished()
        for task in batch.waiting():
            task.claim.check()
        if batch.waiting():
            with open_runner(model, scheduler, batch.state) as run:
                batch.run(run)
        yield batch.outcome()


class _Batch:
    def __init__(
        self, model: Model, sources: Sequence[Source], out: Path, options: OutputOptions, watch: Watch | None
    ) -> None:
        self.sources, self.state = sources, out / OUR_FOLDER
        self.summaries: dict[Source, Summary] = {}
        self.tasks: list[Task] = []
        self.halos: dict[Path, Source] = {}  # whose border each file of context holds

        extents: dict[Source, Extent] = {}
        fingerprints: dict[Source, str] = {}
        warnings: dict[Source, list[str]] = {source: [] for source in sources}
        for source in sources:
            try:
                with holding_warnings(warnings[source]):
                    extents[source], fingerprints[source] = model.extent(source), fingerprint(source)
            except Exception as error:  # whatever one input brings about, the others go on
                self._fail(source, error)
        names = _output_names(model, sources)
        neighbours = neighbours_of(model.kind, list(extents), list(extents.values()))
        for (source, extent), near in zip(extents.items(), neighbours, strict=True):
            halos = {halo_path(model.kind, other, self.state): other for other in near}
            key = digest(model.checksum, options, source.name, fingerprints[source], [path.name for path in halos])
            outputs = [out / name for name in names[source]]
            self.tasks.append(Task(source, extent, out, outputs, options, list(halos), watch, key, warnings[source]))
            self.halos |= halos
        inputs = (part for source in sources for path in source.paths for part in files_read(model.kind.name, path))
        check_not_inputs((path for task in self.tasks for path in task.outputs), inputs)

    def waiting(self) -> list[Task]:
        return [task for task in self.tasks if task.source not in self.summaries]

    def outcome(self) -> tuple[list[Summary], list[Task]]:
        succeeded = [task for task in self.tasks if not self.summaries[task.source].error]
        return [self.summaries[source] for source in self.sources], succeeded

    def skip_finished(self) -> None:
        for task in self.tasks:
            if summary := task.finished():
                self._settle(task.source, summary)

    def run(self, run: Runner) -> None:
        tasks = self.waiting()
        for place, result in run("Checking", [task.check for task in tasks]):
            if isinstance(result, BaseException):
                self._fail(tasks[place].source, result)
            else:
                tasks[place].warnings = result
        try:
            self._write_halos(run)
            tasks = self.waiting()
            for place, result in run("Predicting", [task.predict for task in tasks]):
                (self._fail if isinstance(result, BaseException) else self._settle)(tasks[place].source, result)
        finally:
            for path in self.state.glob("*.npz"):  # with those that a killed run left
                path.unlink()

    def _write_halos(self, run: Runner) -> None:
        """An input goes without the context of a neighbour that is damaged, but not for want of disk or memory."""
        wanted = sorted({path for task in self.waiting() for path in task.halos})
        wanted = [path for path in wanted if not self._has_failed(self.halos[path]) and not path.exists()]
        errors = {
            wanted[place]: result
            for place, result in run("Reading halos", [partial(write_halo, self.halos[path], path) for path in wanted])
            if isinstance(result, BaseException)
        }
        for path, error in errors.items():
            if isinstance(error, NewfoundError) and self.halos[path] not in self.summaries:
                self._fail(self.halos[path], error)
        for task in self.waiting():
            for path in [path for path in task.halos if not path.exists()]:
                if not self._has_failed(self.halos[path]) or isinstance(errors.get(path), OSError | MemoryError):
                    self._fail(task.source, errors[path])
                    break
                task.halos.remove(path)
                task.warnings.append(f"{task.source}: had no context from {self.halos[path]}, which failed")

    def _has_failed(self, source: Source) -> bool:
        return source in self.summaries and bool(self.summaries[source].error)

    def _settle(self, source: Source, summary: Summary) -> None:
        self.summaries[source] = summary
        for text in summary.warnings:
            warn(text)

    def _fail(self, source: Source, error: BaseException) -> None:
        text = one_line(error) if isinstance(error, NewfoundError) else f"{source}: {one_line(error)}"
        if len(self.sources) > 1:
            say(f"Passing over {text}")
        self.summaries[source] = Summary(source.name, error=text)


def _output_names(model: Model, sources: Sequence[Source]) -> dict[Source, list[str]]:
    """Names that would collide keep their source suffix."""
    plain = {source: model.kind.output_names(source, False) for source in sources}
    uses = Counter(names[0].casefold() for names in plain.values())
    named = {source: model.kind.output_names(source, uses[plain[source][0].casefold()] > 1) for source in sources}
    for name, count in Counter(names[0] for names in named.values()).items():
        if count > 1:
            raise NewfoundError(f"two inputs would both be written as {name}; rename one")
    return named
