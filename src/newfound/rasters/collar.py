"""Finds the black, white or fill-valued collar round a mosaic whose file does not call it nodata.

A collar is one exact value in every band, and reaches the edge of the image or of its declared nodata. So can a
burnt-out roof, sand or deep water, but those fade into their surroundings. A collar's rim is sharp, or if JPEG or
resampling has blurred it, the ground begins abruptly a few pixels on.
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
_LARGE_SHARE = 0.02  # of the image; a smaller collar is a sharp sliver along a side, or a wedge in a corner
# In pixels. On chips of the Dubai imagery, burnt-out roofs stay under the first and black water under the second.
_ROOF_AREA, _VAST_AREA = 64**2, 512**2
_SAMPLED_ROWS = 32  # in which a collar is looked for inside declared nodata; a thinner one may be missed
# Beside a collar, a picture is nearly all one piece, and a good part of the file. Things on flat ground are islands.
_ONE_PIECE, _PICTURE_SHARE = 0.9, 0.25
_SLIVER_SHARE = 0.25  # of the shorter side
_SHARP_STEP = 8  # levels of 255, between a collar and the pixels beside it
# Within a JPEG block of a collar there is mostly a step of about 200 levels, and beside sand or water of under 20.
_ABRUPT_STEP, _BLOCK_PIXELS = 48, 8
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
            'nodata; if it is ground, give --nodata none, or nodata = "none" in the dataset file or in Python'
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

    top = _greys(raster, Window(0, 0, columns, 1))
    # Both sides at once, since a JPEG is decoded from the top down.
    strips = windows_over((rows, 1), 512, 1)
    sides = [(_greys(raster, own), _greys(raster, own._replace(left=columns - 1))) for own in strips]
    left, right = (np.concatenate(side, axis=1) for side in zip(*sides, strict=True))
    bottom = _greys(raster, Window(0, rows - 1, columns, 1))
    ring, is_valid = np.concatenate([top, right, np.flip(bottom, 1), np.flip(left, 1), top], axis=1)
    found = [_long_runs(ring, _shortest_contact(raster.shape))]
    if not is_valid.all():  # the edge of the data then lies further in
        for row in np.unique(np.linspace(0, rows - 1, _SAMPLED_ROWS).astype(int)).tolist():
            line, valid = _greys(raster, Window(0, row, columns, 1))
            found += [_long_runs(line, _shortest_contact(raster.shape)), line[np.convolve(~valid, [1, 0, 1])[1:-1] > 0]]
    fills = np.unique(np.concatenate(found))
    is_fill = (fills <= _FILL_BELOW) | (fills >= _FILL_ABOVE)
    is_reflectance = not raster.is_bytes and not _could_be_heights(raster)
    if not _could_be_heights(raster) or raster.is_unsigned:
        is_fill |= np.isin(fills, np.array([raster.black, *_WHITES, *[1] * is_reflectance], np.float32))
    return fills[is_fill].tolist()


def _greys(raster: Raster, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The value of each valid pixel that is the same in all bands, or else NaN; and which are valid."""
    values, valid = _light(raster, window)
    return np.where(valid & (values == values[0]).all(axis=0), values[0], np.nan).ravel(), valid.ravel()


def _long_runs(line: np.ndarray, length: int) -> np.ndarray:
    starts = np.flatnonzero(np.append(True, line[1:] != line[:-1]))
    return line[starts[np.diff(starts, append=len(line)) >= length]]


def _could_be_heights(raster: Raster) -> bool:
    """Zero in a lone band of heights is the ground."""
    return raster.bands - raster.has_height == 1 and not raster.is_bytes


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


def _are_blocks(pieces: np.ndarray) -> np.ndarray:
    """Whether each piece is a rectangle under half as long as the image, as a roof is and a margin is not."""
    from scipy import ndimage

    boxes = [pieces[box] for box in ndimage.find_objects(pieces)]
    return np.array([False, *(own.all() and (2 * np.array(own.shape) < pieces.shape).all() for own in boxes)])


def _trace(raster: Raster, value: float) -> Collar | None:
    from scipy import ndimage

    cell = -(-max(raster.shape) // _MOST_CELLS)
    least, greatest = _coarse_distances(raster, value, cell)
    pieces, count = ndimage.label(least == 0)
    is_nodata = np.isinf(greatest)
    beyond = ndimage.binary_propagation(np.zeros_like(is_nodata), mask=is_nodata, border_value=1)
    edge = pieces[ndimage.binary_dilation(beyond, np.ones((3, 3)), border_value=1)]
    contact = np.bincount(edge, minlength=count + 1) * cell
    area = np.bincount(pieces[greatest == 0], minlength=count + 1) * cell**2
    rim = np.where((pieces == 0) & ~is_nodata, ndimage.maximum_filter(pieces, 3), 0)  # the piece that a cell touches

    def along_most_of_rim(holds: np.ndarray) -> np.ndarray:
        return 2 * np.bincount(rim[holds], minlength=count + 1) >= np.bincount(rim.ravel(), minlength=count + 1)

    level = 1 if raster.is_bytes or raster.is_unsigned or abs(value) > 1 else 1 / 255
    steps = ndimage.morphological_gradient(np.where(is_nodata, 0, greatest), 2)
    is_sharp = along_most_of_rim(least > _SHARP_STEP * level)
    is_abrupt = along_most_of_rim(
        ndimage.maximum_filter(steps, 2 * -(-_BLOCK_PIXELS // cell) + 1) > _ABRUPT_STEP * level
    )
    hugs_edge = contact >= _SLIVER_SHARE * min(raster.shape)
    hugs_edge[pieces[[0, 0, -1, -1], [0, -1, 0, -1]]] = True
    is_large = area >= _LARGE_SHARE * pieces.size * cell**2
    is_collar = (is_sharp & hugs_edge) | (
        is_large & (is_sharp | (is_abrupt & (area > _ROOF_AREA)) | (area > _VAST_AREA))
    )
    is_collar &= contact >= _shortest_contact(raster.shape)
    if value in _WHITES:
        is_collar &= (area > _ROOF_AREA) | ~_are_blocks(pieces)
    if _could_be_heights(raster) and value == raster.black:
        rest = np.bincount(ndimage.label((pieces == 0) & ~is_nodata)[0].ravel())[1:]
        is_collar &= is_sharp & (rest.max(initial=0) > max(_ONE_PIECE * rest.sum(), _PICTURE_SHARE * pieces.size))
    is_collar[0] = False
    if not is_collar.any():
        return None
    inside, tolerance = is_collar[pieces], 0
    if raster.is_lossy:
        inside, tolerance = ndimage.maximum_filter(inside, 2 * -(-_RINGING_PIXELS // cell) + 1), _RINGING_LEVELS
    return Collar(value, tolerance, cell, inside.shape[1], [zlib.compress(row.tobytes(), 1) for row in inside])
