"""The decorator for loops that NumPy cannot make fast."""

from collections.abc import Callable
from functools import partial
from typing import cast

import numba


def kernel[F: Callable](function: F) -> F:
    """Compile on first use, keep the result on disk, and run without the interpreter lock."""
    flags = {"reassoc", "contract", "arcp", "nsz"}  # infinities and NaN keep their meaning
    compile_later = partial(numba.njit, function, nogil=True, fastmath=flags, error_model="numpy")
    try:
        return cast(F, compile_later(cache=True))
    except RuntimeError:  # no folder for the cache can be written, as in a read-only container
        return cast(F, compile_later())
