"""Sets of point or pixel numbers, packed as runs."""

import zlib

import numpy as np


def pack(numbers: np.ndarray) -> bytes:
    """Zlib of little-endian int64: the gaps before the runs, then their lengths."""
    numbers = np.sort(numbers.astype(np.int64))
    first = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
    runs = np.stack([np.diff(numbers[first], prepend=0), np.diff(first, append=len(numbers))])
    return zlib.compress(runs.astype("<i8").tobytes(), 1)


def unpack(packed: bytes) -> np.ndarray:
    gaps, lengths = np.frombuffer(zlib.decompress(packed), "<i8").reshape(2, -1)
    return np.repeat(np.cumsum(gaps) - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
