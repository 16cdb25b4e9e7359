"""Finds the black, white or fill-valued collar round a mosaic whose file does not call it nodata.

A collar is one exact value in every band, and reaches the image's edge. So can a burnt-out roof, a cloud or a deep
shadow, but those are small, and mostly fade into their surroundings. A small collar is a sharp sliver along a side,
or a wedge in a corner.
"""

import zlib
from dataclasses import dataclass
from functools import reduce

import numpy as np

from newfound.core.command import warn
from newfound.rasters.raster import Raster, Shape, Window, centres, windows_over

_WHITES = (255, 32767, 65535)
_FILL_BELOW, _FILL_ABOVE = -999, 1e30  # no light is measured beyond these
_MOST_CELLS = 2048  # to a side of the coarse map on which collars are traced
_WINDOW_VALUES = 1 << 23
_FEWEST_CONTACT_PIXELS, _LEAST_CONTACT_SHARE = 16, 0.02  # along the edge, and of the shorter side
_LARGE_SHARE = 0.02  # of the image; a flat area this large is a collar however soft its rim
_SLIVER_SHARE = 0.25  # of the shorter side
_SHARP_STEP = 8  # levels of 255, between a collar and the pixels beside it
_RINGING_PIXELS, _RINGING_LEVELS = 16, 12  # how far, and by how much, JPEG disturbs a collar's rim


@dataclass(frozen=True)
class Collar:
    value: float
    tolerance: float
    cell: int  # pixels to a side of the map's cells
    columns: int  # of the map
    packed: list[bytes]  # each row of the map, compressed: the cells in which the value is nodata

    def covers(self, window: Window, values: np.ndarray) -> np.ndarray:
        """For the (bands, rows, columns) values that were read from this window."""
        rows, columns = (own // self.cell for own in centres(window, values.shape[1:]))
        data = b"".join(map(zlib.decompress, self.packed[rows[0] : rows[-1] + 1]))
        inside = np.frombuffer(data, bool).reshape(-1, self.columns)[rows - rows[0]][:, columns]
        return inside & (_distance(values, self.value) <= self.tolerance) if inside.any() else inside


def find_collars(raster: Raster) -> list[Collar]:
    collars = [collar for value in _edge_fills(raster) if (collar := _trace(raster, value))]
    for collar in collars:
        warn(
            f"{raster.name}: an area of the constant value {collar.value:g} touches its edge, and was taken for "
            'nodata; if it is ground, give --nodata none, or nodata = "none" in the dataset file'
        )
    return collars


def _light(raster: Raster, window: Window) -> tuple[np.ndarray, np.ndarray]:
    values, valid = raster.read(window)
    return values[: raster.bands - raster.has_height], valid


def _distance(values: np.ndarray, value: float) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.maximum(values.max(axis=0) - np.float32(value), np.float32(value) - values.min(axis=0))


def _shortest_contact(shape: Shape) -> int:
    return max(_FEWEST_CONTACT_PIXELS, round(_LEAST_CONTACT_SHARE * min(shape)))


def _edge_fills(raster: Raster) -> list[float]:
    """The fill values that run along enough of the edge. Mostly there are none, and nothing more is read."""
    rows, columns = raster.shape

    def greys(window: Window) -> np.ndarray:
        values, valid = _light(raster, window)
        return np.where(valid & (values == values[0]).all(axis=0), values[0], np.nan).ravel()

    top = greys(Window(0, 0, columns, 1))
    # Both sides at once, since a JPEG is decoded from the top down.
    sides = [(greys(own), greys(own._replace(left=columns - 1))) for own in windows_over((rows, 1), 512, 1)]
    left, right = map(np.concatenate, zip(*sides, strict=True))
    ring = np.concatenate([top, right, greys(Window(0, rows - 1, columns, 1))[::-1], left[::-1], top])
    starts = np.flatnonzero(np.append(True, ring[1:] != ring[:-1]))
    fills = np.unique(ring[starts[np.diff(starts, append=len(ring)) >= _shortest_contact(raster.shape)]])
    is_fill = (fills <= _FILL_BELOW) | (fills >= _FILL_ABOVE)
    if raster.bands - raster.has_height > 1 or raster.is_bytes:  # zero in a lone band of heights is the ground
        is_fill |= np.isin(fills, np.array([raster.black, *_WHITES, *[1] * (not raster.is_bytes)], np.float32))
    return fills[is_fill].tolist()


def _coarse_distances(raster: Raster, value: float, cell: int) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the least and the greatest distance of its pixels from the value."""
    shape: Shape = (-(-raster.shape[0] // cell), -(-raster.shape[1] // cell))
    least, greatest = np.empty((2, *shape), np.float32)
    rows = max(256 // cell, 1) * cell
    for window in windows_over(raster.shape, rows, max(_WINDOW_VALUES // (rows * raster.bands * cell), 1) * cell):
        values, valid = _light(raster, window)
        distance = np.where(valid, _distance(values, value), np.inf)
        distance = np.pad(distance, ((0, -window.height % cell), (0, -window.width % cell)), "edge")
        for coarse, extreme in ((least, np.minimum), (greatest, np.maximum)):
            down = reduce(extreme, (distance[row::cell] for row in range(cell)))
            cells = reduce(extreme, (down[:, column::cell] for column in range(cell)))
            coarse[window.top // cell :, window.left // cell :][: len(cells), : cells.shape[1]] = cells
    return least, greatest


def _trace(raster: Raster, value: float) -> Collar | None:
    from scipy import ndimage

    cell = -(-max(raster.shape) // _MOST_CELLS)
    least, greatest = _coarse_distances(raster, value, cell)
    pieces, count = ndimage.label(least == 0)
    edge = np.concatenate([pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]])
    contact = np.bincount(edge, minlength=count + 1) * cell
    area = np.bincount(pieces[greatest == 0], minlength=count + 1)

    rim = np.where(pieces == 0, ndimage.maximum_filter(pieces, 3), 0)  # the piece that each outside cell touches
    step = _SHARP_STEP if raster.is_bytes or abs(value) > 1 else _SHARP_STEP / 255
    is_sharp = 2 * np.bincount(rim[least > step], minlength=count + 1) > np.bincount(rim.ravel(), minlength=count + 1)
    hugs_edge = contact >= _SLIVER_SHARE * min(raster.shape)
    hugs_edge[pieces[[0, 0, -1, -1], [0, -1, 0, -1]]] = True
    is_collar = (contact >= _shortest_contact(raster.shape)) & (
        (area >= _LARGE_SHARE * pieces.size) | (is_sharp & hugs_edge)
    )
    is_collar[0] = False
    if not is_collar.any():
        return None
    inside, tolerance = is_collar[pieces], 0
    if raster.is_lossy:
        inside, tolerance = ndimage.maximum_filter(inside, 2 * -(-_RINGING_PIXELS // cell) + 1), _RINGING_LEVELS
    return Collar(value, tolerance, cell, inside.shape[1], [zlib.compress(row.tobytes(), 1) for row in inside])
