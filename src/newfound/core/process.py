"""Settings for a whole process. The command line and Dask's workers make them; the Python calls never do."""

import ctypes
import os
import platform

_KERNEL_CACHES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")
_KERNELS = 300  # an image network needs about 220. By default 1,024 are kept, and each tile of points adds new ones
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's names for its options


def tune_process() -> None:
    """Make this process faster and smaller for newfound's work. Call it before PyTorch has computed anything."""
    for name in _KERNEL_CACHES:
        os.environ.setdefault(name, str(_KERNELS))
    # Have glibc reuse large buffers. Faulting them in afresh each time would take a third of the run.
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_TRIM_THRESHOLD, 256 << 20), (_MMAP_THRESHOLD, 32 << 20), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def keep_no_kernels() -> None:
    """For a process that will never meet a tensor's shape twice. It must not have computed yet."""
    os.environ.update(zip(_KERNEL_CACHES, ("0", "1"), strict=True))
