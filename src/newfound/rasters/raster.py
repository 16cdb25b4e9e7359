"""A grid of bands with its nodata, from files or from an array."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from affine import Affine

from newfound.core.errors import NewfoundError
from newfound.core.source import Source

MAX_BANDS = 512
BLOCK_ROWS = 256  # results come in bands of this many rows, which are the output files' tiles
_EARTH_RADIUS_M = 6_371_000


class Window(NamedTuple):
    """In pixels; whole numbers unless it is to be resampled."""

    left: Any
    top: Any
    width: Any
    height: Any

    @property
    def ranges(self) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        return (self.top, self.top + self.height), (self.left, self.left + self.width)


class Raster:
    """A grid with bands. Red, green and blue come first where the file says which they are; height comes last."""

    name: str
    shape: tuple[int, int]
    bands: int
    has_height = False
    is_bytes: bool  # whether every band but the height is plain 8-bit
    crs: Any = None
    transform: Any = Affine.identity()
    gcps: tuple[list, Any] = ([], None)
    rpcs: Any = None
    by_pixel = False  # whether its other files' own georeference is not to be trusted

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """(bands, rows, columns) float32, resampled to `shape`, and where they are valid."""
        raise NotImplementedError

    def valid(self, window: Window) -> np.ndarray:
        return self.read(window)[1]

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """A pixel's height and width in metres, if the raster has a CRS."""
        if not self.crs or self.transform.is_identity:
            return None
        east = north = self.crs.units_factor[1]
        if self.crs.is_geographic:
            latitude = (self.transform @ (self.shape[1] / 2, self.shape[0] / 2))[1] * north
            north *= _EARTH_RADIUS_M
            east = north * math.cos(latitude)
        t = self.transform
        return math.hypot(t.b * east, t.e * north), math.hypot(t.a * east, t.d * north)

    def bounds(self, window: Window | None = None) -> tuple[float, float, float, float]:
        (top, bottom), (left, right) = window.ranges if window else ((0, self.shape[0]), (0, self.shape[1]))
        x, y = zip(*(self.transform @ (column, row) for column in (left, right) for row in (top, bottom)), strict=True)
        return min(x), min(y), max(x), max(y)


class _Array(Raster):
    def __init__(self, name: str, image: np.ndarray) -> None:
        if image.ndim != 3 or image.shape[2] > MAX_BANDS or not image.size:
            raise NewfoundError(f"{name}: the image has shape {image.shape}; give (height, width, bands)")
        self.name, self.image = name, image
        self.shape, self.bands = image.shape[:2], image.shape[2]
        self.is_bytes = image.dtype == np.uint8

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> tuple[np.ndarray, np.ndarray]:
        part = self.image[nearest(window, shape)]
        values = np.moveaxis(np.ma.getdata(part), 2, 0).astype(np.float32, order="C")
        return values, np.asarray(np.isfinite(values).all(axis=0) & ~np.ma.getmaskarray(part).any(axis=2))


def nearest(window: Window, shape: tuple[int, int] | None) -> Any:
    """The index that samples a window of an array to `shape`."""
    if shape is None or shape == (window.height, window.width):
        return tuple(slice(int(low), int(high)) for low, high in window.ranges)
    spans = zip(window.ranges, shape, strict=True)
    return np.ix_(*((low + (np.arange(size) + 0.5) * (high - low) / size).astype(int) for (low, high), size in spans))


@contextmanager
def open_raster(source: Source) -> Iterator[Raster]:
    if source.arrays is not None:
        yield _Array(source.name, source.arrays["image"])
        return
    from newfound.rasters.reader import Files

    with ExitStack() as stack:
        yield Files(source, stack)
