"""The decorator for loops that NumPy cannot make fast."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

F = TypeVar("F", bound=Callable)


def kernel(function: F) -> F:
    """Compile on first use, keep the result on disk, and run without the interpreter lock."""
    flags = {"reassoc", "contract", "arcp", "nsz"}  # infinities and NaN keep their meaning
    return cast(F, numba.njit(function, cache=True, nogil=True, fastmath=flags, error_model="numpy"))
