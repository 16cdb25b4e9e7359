"""Opens a source as a raster. Files are decoded in a reader process, and their values come here by a pipe."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from newfound.core.command import remembered
from newfound.core.errors import NewfoundError
from newfound.core.isolation import Isolated, run_isolated
from newfound.core.side_files import beside
from newfound.core.source import VECTOR_SUFFIXES, Source
from newfound.rasters.collar import Collar, find_collars
from newfound.rasters.raster import ArrayRaster, Raster, Shape, Window

_MOSAIC_BYTES = 100 << 20  # a VRT is tiny, and its reader is allowed what a file of this size would be


class _Files(Raster):
    def __init__(self, source: Source, bands: int | None) -> None:
        from newfound.rasters.reader import Stack

        self._lock = threading.Lock()
        self._stack = Isolated(source.files[0], "a raster", Stack, source, bands, size=reader_allowance(source.paths))
        self._is_full = True
        vars(self).update(self._stack.call("facts"))

    def read(self, window: Window, shape: Shape | None = None) -> tuple[np.ndarray, np.ndarray]:
        layers, valid = self._call("read", window, shape or (window.height, window.width))
        return np.concatenate(layers, dtype=np.float32), valid

    def valid(self, window: Window) -> np.ndarray:
        return np.ones((window.height, window.width), bool) if self._is_full else self._call("valid", window)

    def _call(self, method: str, window: Window, *arguments: object) -> Any:
        with self._lock:
            # A third of a file's byte for each value allows about 13 bytes of memory: it, its mask, and copies.
            return self._stack.call(
                method, window, *arguments, size=int(window.width * window.height * self.bands) // 3
            )

    def close(self) -> None:
        self._stack.close()


class _WithoutCollars(Raster):
    """The same raster, with any collar as nodata. That is looked for when the first pixel is read."""

    def __init__(self, source: Source, raster: Raster) -> None:
        vars(self).update({name: value for name, value in vars(raster).items() if not name.startswith("_")})
        self._raster, self._found, self._lock = raster, _found_collars(source), threading.Lock()

    def _collars(self) -> list[Collar]:
        with self._lock:
            if self.bands not in self._found:
                self._found[self.bands] = find_collars(self._raster)
        return self._found[self.bands]

    def read(self, window: Window, shape: Shape | None = None) -> tuple[np.ndarray, np.ndarray]:
        values, valid = self._raster.read(window, shape)
        for collar in self._collars():
            valid &= ~collar.covers(window, values[: self.bands - self.has_height])
        return values, valid

    def valid(self, window: Window) -> np.ndarray:
        return super().valid(window) if self._collars() else self._raster.valid(window)


@remembered(most=256)
def _found_collars(source: Source) -> dict[int, list[Collar]]:
    """Where a source's collars are kept between its openings, by the number of bands that it was opened with."""
    return {}


@contextmanager
def open_raster(source: Source, bands: int | None = None) -> Iterator[Raster]:
    """`bands` is how many are expected, which settles whether one that is tagged as alpha is a mask."""
    if source.arrays is not None:
        array = ArrayRaster(source.name, source.arrays["image"], None if source.nodata == "none" else source.nodata)
        yield array if source.nodata == "none" else _WithoutCollars(source, array)
        return
    with closing(_Files(source, bands)) as files:
        yield files if source.nodata == "none" else _WithoutCollars(source, files)


def reader_allowance(paths: list[Path]) -> int:
    """How many bytes these files count as, for a reader's caps."""
    return sum(
        _MOSAIC_BYTES if path.suffix.lower() == ".vrt" else path.stat().st_size for path in paths if path.exists()
    )


def further_files(path: Path) -> list[Path]:
    """Whatever else is read with this file: side files, and the sources of a mosaic with theirs."""
    if path.suffix.lower() in VECTOR_SUFFIXES:
        journal = [path.with_name(f"{path.name}-wal")]  # holds the edits of a GeoPackage that is open in a GIS
        return beside(path, ".dbf", ".shx", ".prj", ".cpg") if path.suffix.lower() == ".shp" else journal
    from newfound.rasters.gdal import listed_files

    found, waiting = {path: None}, [path]
    while waiting:
        current = waiting.pop()
        with suppress(NewfoundError):  # the error is given when it is read
            listed = [own for own in run_isolated(current, "a raster", listed_files, current) if own not in found]
            found |= dict.fromkeys([*listed, *beside(current, ".prj")])
            waiting += listed if current.suffix.lower() == ".vrt" else []
    return list(found)[1:]
