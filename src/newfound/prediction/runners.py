"""Where a batch's jobs run: in this process, or on the workers of a Dask scheduler."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from newfound.core.command import holding_warnings, one_command, warn
from newfound.core.console import Advance, progress, say, unwatched
from newfound.core.errors import NewfoundError
from newfound.core.process import tune_process
from newfound.model.model import Model

Work = Callable[[Model, Advance], Any]
Runner = Callable[[str, Sequence[Work]], Iterator[tuple[int, Any]]]
"""Runs jobs under a progress bar's title. Yields each one's place with its result, or the error that stopped it."""

_CONNECT_SECONDS = 15
_LOOK_SECONDS = 2  # between looks at whether the scheduler has any worker


@contextmanager
def open_runner(model: Model, scheduler: str | None, shared: Path) -> Iterator[Runner]:
    """`shared` is a folder that the workers can read."""
    if scheduler is None:
        yield partial(_run_here, model)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise NewfoundError("--scheduler needs Dask; run: pip install 'dask[distributed]'") from error
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise NewfoundError(f"{scheduler}: no Dask scheduler answers there; start one with `dask scheduler`") from error
    stored = shared / f"{model.checksum}.safetensors"
    with client:
        try:
            model.with_card().save(stored)
            yield partial(_run_on_cluster, client, partial(_run_on_worker, stored, model.device_name))
        finally:
            stored.unlink(missing_ok=True)


def _run_here(model: Model, title: str, jobs: Sequence[Work]) -> Iterator[tuple[int, Any]]:
    with progress(title, len(jobs)) as advance:
        for place, job in enumerate(jobs):
            try:
                yield place, job(model, advance)
            except Exception as error:  # whatever one input brings about, the others go on
                yield place, error


def _run_on_cluster(client: Any, run: Callable, title: str, jobs: Sequence[Work]) -> Iterator[tuple[int, Any]]:
    executor, had_workers = client.get_executor(pure=False), True
    waiting = {executor.submit(run, job): place for place, job in enumerate(jobs)}
    with progress(title, len(jobs)) as advance:
        while waiting:
            done, _ = wait(waiting, _LOOK_SECONDS, FIRST_COMPLETED)
            has_workers = bool(done or client.nthreads())
            if had_workers and not has_workers:  # they may be in a cluster's queue, so there is no time limit
                address = client.scheduler.address
                say(f"Waiting, as {address} has no worker; start one with `dask worker {address} --nthreads 1`.")
            had_workers = has_workers
            for future in done:
                result, warned = (future.exception(), []) if future.exception() else future.result()
                for text in warned:
                    warn(text)
                advance(1)
                yield waiting.pop(future), result


@lru_cache(maxsize=1)
def _load(stored: Path, device: str | None) -> Model:
    tune_process()
    return Model.load(stored, device)


def _run_on_worker(stored: Path, device: str | None, job: Work) -> tuple[Any, list[str]]:
    """The result, and the warnings that are no part of it."""
    warned: list[str] = []
    with one_command(), holding_warnings(warned):
        return job(_load(stored, device), unwatched), warned
