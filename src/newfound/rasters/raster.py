"""A grid of bands with its nodata, from files or from an array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from affine import Affine

from newfound.core.errors import NewfoundError

MAX_BANDS = 512
STRIP_ROWS = 256  # results come in bands of this many rows, which are the output files' tiles
_SAMPLE_SIDE, _SAMPLES_ACROSS = 128, 4
ORDINARY = (0, 255)  # a real pixel may be black or white in one band, but no band of it holds -9999

Shape = tuple[int, int]


class Window(NamedTuple):
    """In pixels; whole numbers unless it is to be resampled."""

    left: Any
    top: Any
    width: Any
    height: Any

    @property
    def ranges(self) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        return (self.top, self.top + self.height), (self.left, self.left + self.width)


@dataclass(frozen=True)
class Grid:
    """Where a raster's pixels lie."""

    name: str
    shape: Shape
    crs: Any = None  # rasterio's
    transform: Any = Affine.identity()  # the identity if it has no georeference
    metres: tuple[float, float] | None = None  # on the ground in a unit of x and of y, if it has a CRS
    gcps: tuple[list, Any] = ([], None)
    rpcs: Any = None
    orientation: int = 1  # of a photo, as EXIF numbers them. Pixels are counted in the upright picture
    by_pixel: bool = False  # whether its other files' own georeference is not to be trusted

    @property
    def is_placed(self) -> bool:
        return not self.transform.is_identity

    @property
    def to_map(self) -> Any:
        """From pixels to where a GIS shows them. That is a photo as it is stored, with y from minus its height to 0."""
        return self.transform if self.is_placed else Affine.scale(1, -1) @ to_stored(self.orientation, self.shape)

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """A pixel's height and width on the ground, in metres."""
        if not self.metres:
            return None
        t, (east, north) = self.transform, self.metres
        return math.hypot(t.b * east, t.e * north), math.hypot(t.a * east, t.d * north)

    def bounds(self) -> tuple[float, float, float, float]:
        """On the map."""
        rows, columns = self.shape
        x, y = zip(*(self.to_map @ (column, row) for column in (0, columns) for row in (0, rows)), strict=True)
        return min(x), min(y), max(x), max(y)


def to_stored(orientation: int, shape: Shape) -> Any:
    """From positions in an upright picture of this shape, to those in the stored one."""
    rows, columns = shape
    mirror = Affine(-1, 0, columns, 0, 1, 0) if orientation in (2, 3, 6, 7) else Affine.identity()
    flip = Affine(1, 0, 0, 0, -1, rows) if orientation in (3, 4, 7, 8) else Affine.identity()
    transpose = Affine(0, 1, 0, 1, 0, 0) if orientation >= 5 else Affine.identity()
    return transpose @ flip @ mirror


class Raster:
    """A grid with bands. Red, green and blue come first where the file says which they are; height comes last."""

    grid: Grid
    bands: int
    has_height = False
    height_metres = 1.0  # in a unit of the height
    is_bytes: bool  # whether every band but the height is plain 8-bit
    is_unsigned = False  # whether they are plain unsigned integers of any size, as a sensor's counts are
    is_lossy = False
    black = 0.0  # what a stored zero is read as

    @property
    def name(self) -> str:
        return self.grid.name

    @property
    def shape(self) -> Shape:
        return self.grid.shape

    def read(self, window: Window, shape: Shape | None = None) -> tuple[np.ndarray, np.ndarray]:
        """(bands, rows, columns) float32, resampled to `shape`, and where they are valid."""
        raise NotImplementedError

    def valid(self, window: Window) -> np.ndarray:
        return self.read(window)[1]


class ArrayRaster(Raster):
    def __init__(self, name: str, image: np.ndarray, nodata: float | None = None) -> None:
        if image.ndim != 3 or image.shape[2] > MAX_BANDS or not image.size:
            raise NewfoundError(f"{name}: the image has shape {image.shape}; give (height, width, bands)")
        self.image, self.grid, self.bands = image, Grid(name, image.shape[:2]), image.shape[2]
        self.nodata = nodata
        self.is_bytes, self.is_unsigned = image.dtype == np.uint8, image.dtype.kind == "u"

    def read(self, window: Window, shape: Shape | None = None) -> tuple[np.ndarray, np.ndarray]:
        part = self.image[nearest(window, shape)]
        values = np.moveaxis(np.ma.getdata(part), 2, 0).astype(np.float32, order="C")
        valid = np.asarray(np.isfinite(values).all(axis=0))
        if np.ma.is_masked(part):
            valid &= ~np.ma.getmaskarray(part).any(axis=2)
        return values, valid if self.nodata is None else valid & ~holds_nodata([values], self.nodata)


def holds_nodata(layers: Sequence[np.ndarray], nodata: float) -> np.ndarray:
    """Where these (bands, rows, columns) have the value that the user gave."""
    missing = np.concatenate([np.isclose(values, nodata, rtol=1e-6, atol=0) for values in layers])
    return np.asarray(missing.all(axis=0) if nodata in ORDINARY else missing.any(axis=0))


def centres(window: Window, shape: Shape) -> list[np.ndarray]:
    """The rows, and the columns, on which a window's pixels are centred once it is resampled to `shape`."""
    spans = zip(window.ranges, shape, strict=True)
    return [(low + (np.arange(size) + 0.5) * (high - low) / size).astype(int) for (low, high), size in spans]


def nearest(window: Window, shape: Shape | None) -> Any:
    """The index that samples a window of an array to `shape`."""
    if shape is None or shape == (window.height, window.width):
        return tuple(slice(int(low), int(high)) for low, high in window.ranges)
    return np.ix_(*centres(window, shape))


def windows_over(shape: Shape, rows: int, columns: int) -> Iterator[Window]:
    """Windows of at most this size that cover a raster, row by row."""
    for top in range(0, shape[0], rows):
        for left in range(0, shape[1], columns):
            yield Window(left, top, min(columns, shape[1] - left), min(rows, shape[0] - top))


def sample_windows(shape: Shape) -> Iterator[Window]:
    """A few small windows, spread over a raster."""
    rows, columns = (min(size, _SAMPLE_SIDE) for size in shape)
    for top in np.unique(np.linspace(0, shape[0] - rows, _SAMPLES_ACROSS).astype(int)).tolist():
        for left in np.unique(np.linspace(0, shape[1] - columns, _SAMPLES_ACROSS).astype(int)).tolist():
            yield Window(left, top, columns, rows)
