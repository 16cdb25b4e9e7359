"""Where work runs: the device, its number format, and threads."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from itertools import islice

import torch

from newfound.core.errors import NewfoundError, one_line

MAX_TILE_THREADS = 8  # each holds one tile in memory


def release_memory() -> None:
    """Give freed pages back. Buffers of ever new sizes leave holes in the heap, which would grow with the input."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def find_device(name: str | None) -> torch.device:
    """A GPU always gets its number, since plain "cuda" means GPU 0 in every new thread."""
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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch for this block, and then give the caller its own random numbers back."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        torch.manual_seed(seed)
        yield


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if os.environ.get("NEWFOUND_FLOAT32"):
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=has_bfloat16(device))


def in_threads[A, B](work: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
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


def one_ahead[A](items: Iterable[A]) -> Generator[A]:
    """The same items, of which the next is being made in another thread while the caller works on this one."""
    iterator, context = iter(items), copy_context()

    def next_item() -> list[A]:
        return context.run(lambda: list(islice(iterator, 1)))

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next_item)
        while found := coming.result():
            coming = pool.submit(next_item)
            yield found[0]
