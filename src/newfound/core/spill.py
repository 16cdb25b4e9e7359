"""Arrays parked on disk, so that memory does not grow with the input."""

import tempfile
import threading
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

IN_MEMORY_BYTES = 16 << 20


class Spill:
    """A growing array of records in a nameless temporary file, which even a kill cannot leave behind."""

    def __init__(self, dtype: DTypeLike, folder: Path | None) -> None:
        self.dtype = np.dtype(dtype)
        self.size = 0
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(folder) if folder else None)  # noqa: SIM115
        self._lock = threading.Lock()

    def append(self, records: np.ndarray) -> int:
        """Returns where the records start."""
        with self._lock:
            start = self.size
            self.size += len(records)
        self.write(start, records)
        return start

    def write(self, start: int, records: np.ndarray) -> None:
        with self._lock:
            self._file.seek(start * self.dtype.itemsize)
            self._file.write(_bytes(np.ascontiguousarray(records)))

    def read(self, start: int, count: int) -> np.ndarray:
        records = np.empty(count, self.dtype)
        with self._lock:
            self._file.seek(start * self.dtype.itemsize)
            self._file.readinto(_bytes(records))
        return records

    def close(self) -> None:
        self._file.close()


def _bytes(records: np.ndarray) -> memoryview:
    return records.reshape(-1).view(np.uint8).data
