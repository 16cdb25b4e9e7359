"""Where work runs: the device, its number format, and threads."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import cache
from itertools import islice
from typing import TypeVar

import torch

from newfound.core.errors import NewfoundError, one_line

A = TypeVar("A")
B = TypeVar("B")
_KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
MAX_TILE_THREADS = 8  # each holds one tile in memory


@cache
def _tune_memory() -> None:
    # oneDNN keeps a kernel for each shape, and every tile of points has new ones. An image network needs about 220.
    for name in _KERNEL_CACHES:
        os.environ.setdefault(name, "300")
    # Have glibc reuse large buffers. Faulting them in afresh each time would take a third of the run.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, 256 << 20), (mmap_threshold, 32 << 20), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def keep_no_kernels() -> None:
    """For a process that will only predict points, and so never meets a shape twice. It must not have computed yet."""
    os.environ.update(zip(_KERNEL_CACHES, ("0", "1"), strict=True))


def release_memory() -> None:
    """Give freed pages back. Buffers of ever new sizes leave holes in the heap, which would grow with the input."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def find_device(name: str | None) -> torch.device:
    """A GPU always gets its number, since plain "cuda" means GPU 0 in every new thread."""
    _tune_memory()
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(str(name))
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", _own_gpu())
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise NewfoundError(f"device '{name}' cannot be used ({one_line(error)[:120]}); try cpu") from error
    return device


def _own_gpu() -> int:
    """Each process that a launcher started on this machine takes the GPU of its rank."""
    current = torch.cuda.current_device()
    rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
    return rank % torch.cuda.device_count() if rank else current


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if os.environ.get("NEWFOUND_FLOAT32"):
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=has_bfloat16(device))


def in_threads(work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """`map` in order, with one item on each core and no more than that in memory.

    Whole tiles side by side keep the cores busier than one tile's small operations spread over them.
    """
    cores = torch.get_num_threads()
    workers = min(cores, MAX_TILE_THREADS)
    if workers == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores // workers,))
    running: deque[Future[B]] = deque()
    try:
        for item in items:
            running.append(pool.submit(copy_context().run, work, item))
            if len(running) > workers + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def one_ahead(items: Iterable[A]) -> Generator[A, None, None]:
    """The same items, of which the next is being made in another thread while the caller works on this one."""
    iterator, context = iter(items), copy_context()

    def next_item() -> list[A]:
        return context.run(lambda: list(islice(iterator, 1)))

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next_item)
        while found := coming.result():
            coming = pool.submit(next_item)
            yield found[0]
