"""Reading files in a process of their own, under a cap on memory and time.

A damaged file can make a native decoder abort, loop, or ask for all the memory there is. No `except` catches that,
so decoders run in a small reader process. If it dies, the file is named and the next one gets a new process.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import import_module
from multiprocessing.spawn import get_executable
from pathlib import Path
from typing import Any

from newfound.core.command import holding_warnings, warn
from newfound.core.errors import NewfoundError, reading, unreadable

# What one request may use. Each is several times what an undamaged file needs.
_BASE_BYTES = 1 << 30
_BYTES_PER_CORE = 16 << 20  # for the stacks of a decoder's threads
_BYTES_PER_FILE_BYTE = 40  # parsing a text PLY, the worst case, takes about 15
_BASE_SECONDS = 20  # of processor time, so that a slow disk never counts
_FILE_BYTES_PER_SECOND = 1e6
_PIPE_BYTES = 1 << 20

_idle: list[subprocess.Popen] = []


class Isolated:
    """An object that is built in a reader process, and whose methods are called from here, one at a time."""

    def __init__(self, path: Path, what: str, build: Callable, *arguments: object, size: int = 0) -> None:
        """`what` completes "cannot be read as". The caps grow with the size of `path`, plus `size`."""
        self.path, self.what = path, what
        with reading(path, what):
            self._size = path.stat().st_size + size
        self._process: subprocess.Popen | None = _take_process()
        try:
            self._request(_build, (os.getcwd(), dict(os.environ), build, arguments))  # noqa: PTH109
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: object, size: int = 0) -> Any:
        """`size` raises the caps for this call, as if the file were that much larger."""
        return self._request(_call, (method, arguments), size)

    def close(self) -> None:
        """Calls the object's own `close`, if it has one."""
        if self._process:
            with suppress(NewfoundError):
                self._request(_drop, ())
        if self._process:
            _idle.append(self._process)
            self._process = None

    def _request(self, function: Callable, arguments: tuple, size: int = 0) -> Any:
        process, self._process = self._process, None  # it is put back only if it answers
        if process is None:
            raise unreadable(self.path, self.what, "its reader has stopped")
        assert process.stdin and process.stdout
        try:
            pickle.dump((self.path, self.what, self._size + size, function, arguments), process.stdin, protocol=5)
            process.stdin.flush()
            result, warned = pickle.load(process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            raise unreadable(self.path, self.what, _cause_of_death(_stop(process))) from None
        except BaseException:
            _stop(process)
            raise
        self._process = process
        for text in warned:
            warn(text)
        if isinstance(result, NewfoundError):
            raise result
        return result


def run_isolated[T](path: Path, what: str, function: Callable[..., T], *arguments: object) -> T:
    """The result of a function that reads `path`, run in a reader process."""
    with closing(Isolated(path, what, _Result, function, arguments)) as isolated:
        return isolated.call("take")


class _Result:
    def __init__(self, function: Callable, arguments: tuple) -> None:
        self._value = function(*arguments)

    def take(self) -> Any:
        return self._value


def start_reader(*modules: str) -> None:
    """Have a reader process import these now, while this one is busy with other things."""
    if not _idle:
        _idle.append(_new_process(*modules))


def _take_process() -> subprocess.Popen:
    with suppress(IndexError):
        while (process := _idle.pop()).poll() is not None:
            _stop(process)
        return process
    return _new_process()


def _new_process(*modules: str) -> subprocess.Popen:
    start = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import _serve; _serve{modules!r}"
    return subprocess.Popen(
        [get_executable(), "-c", start],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # its buffers for each core would count against the cap
    )


def _stop(process: subprocess.Popen) -> int:
    with suppress(OSError), process:
        process.kill()
    return process.wait()


def _cause_of_death(status: int) -> str:
    if -status == getattr(signal, "SIGXCPU", None):
        return "decoding it did not end"
    return "it crashed the decoder, or made it ask for far too much memory"


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _stop(_idle.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # a forked child must not share its parent's pipes


# From here on, the code runs in the reader process.

_built: Any = None


def _serve(*modules: str) -> None:
    """Answer requests until the parent closes the pipe, or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    warnings.simplefilter("ignore")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not land among the answers
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(answers, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    for name in modules:
        import_module(name)
    with suppress(EOFError):
        while True:
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers, protocol=5)
            answers.flush()


def _answer(path: Path, what: str, size: int, function: Callable, arguments: tuple) -> tuple[Any, list[str]]:
    warned: list[str] = []
    _set_caps(size)
    try:
        with holding_warnings(warned), reading(path, what):
            return function(*arguments), warned
    except NewfoundError as error:
        return error, warned
    except MemoryError:
        return unreadable(path, what, "it asks for far more memory than its size explains"), warned


def _set_caps(size: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    memory = _BASE_BYTES + _BYTES_PER_CORE * (os.cpu_count() or 1) + _BYTES_PER_FILE_BYTE * size
    seconds = sum(os.times()[:2]) + _BASE_SECONDS + size / _FILE_BYTES_PER_SECOND
    for limit, cap in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CPU, int(seconds)), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError, OSError):  # a stricter hard limit stays
            resource.setrlimit(limit, (cap, resource.getrlimit(limit)[1]))


def _build(folder: str, environment: dict[str, str], build: Callable, arguments: tuple) -> None:
    global _built
    os.chdir(folder)
    os.environ.update({"OPENBLAS_NUM_THREADS": "1"} | environment)
    _built = build(*arguments)


def _call(method: str, arguments: tuple) -> Any:
    return getattr(_built, method)(*arguments)


def _drop() -> None:
    global _built
    built, _built = _built, None
    os.chdir(Path.cwd().anchor)  # Windows cannot remove a folder that a process stands in
    if hasattr(built, "close"):
        built.close()
