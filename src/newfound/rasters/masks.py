"""Labels from a raster of codes, of colours, or of one class. This runs in a reader process."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling

from newfound.core.classes import Labelling
from newfound.core.errors import NewfoundError, reading
from newfound.core.source import LabelFile
from newfound.rasters import gdal
from newfound.rasters.labels import EMPTY, OUTSIDE, UNMATCHED
from newfound.rasters.one_class_mask import (
    IGNORE,
    MOST_LISTED,
    PIXELS_AT_ONCE,
    SMALL_CODES,
    OneClass,
    blurred_codes,
    distinct,
)
from newfound.rasters.raster import Grid, Shape, Window, centres

_HALF_BRIGHT = 128
_LARGEST = 2**30  # floats are clipped to this, so that they fit a code
# How many levels a colour may be off. Colour management shifts a few; JPEG's ringing at an outline, dozens.
_OFF_LOSSLESS, _OFF_LOSSY = 3, 64


class Mask:
    def __init__(
        self, label: LabelFile, grid: Grid, labelling: Labelling, unmatched: Counter[str], stack: ExitStack
    ) -> None:
        """Values that are no class's are counted into `unmatched`."""
        self.path, self.repair, self.labelling, self.unmatched = label.path, label.repair, labelling, unmatched
        with reading(self.path, "a label raster"), gdal.gdal_settings():
            stored = gdal.open_dataset(self.path, stack)
            self.nodata, self.is_lossy = stored.nodata, gdal.is_lossy(stored)
            self.colours = labelling.colours()
            self.palette = None
            if self.colours and stored.colorinterp[0] == ColorInterp.palette:
                self.palette = _pack(np.array(list(stored.colormap(1).values())).T)
            # The nodata value may well be a class's code, so it is looked at here and not by the warper.
            self.dataset = gdal.align(stored, grid, stack, Resampling.nearest, src_nodata=None)
            self.has_mask = self.dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
            self.only = labelling.target_of(label.class_name) if label.class_name else EMPTY
            self.one_class = OneClass(stored, label) if label.class_name else None
        is_plain = stored.count < 3 and self.palette is None
        self.by_code = not self.colours or (is_plain and any(item.codes for item in labelling.classes))
        if self.is_lossy and self.by_code and not label.class_name:
            self.meant_codes = _meant_codes(label, labelling)

    def __call__(self, window: Window, shape: Shape) -> np.ndarray:
        with reading(self.path, "a label raster"), gdal.gdal_settings():
            stored, outside = self._sample(window, shape)
        if stored.dtype.kind == "f":
            outside, stored = outside | np.isnan(stored[0]), np.nan_to_num(stored).clip(-_LARGEST, _LARGEST)
        transparent = stored[-1] == 0 if len(stored) in (2, 4) else np.zeros(shape, bool)
        stored = stored[: 1 if len(stored) < 3 else 3]
        stored = self.repair(stored.astype(np.int32)) if self.repair else stored
        is_nodata = np.zeros(shape, bool)
        if len(stored) == 1 and self.nodata is not None:
            is_nodata = stored[0] == np.clip(self.nodata, -_LARGEST, _LARGEST)
        if self.one_class:
            is_on, is_ignored = self.one_class(stored)
            targets = np.where(is_on & ~transparent, self.only, EMPTY).astype(np.int16)
            targets[is_ignored] = UNMATCHED
            targets[is_nodata] = EMPTY if self.nodata == 0 else OUTSIDE  # rasterising tags its zeros as nodata
            targets[outside] = OUTSIDE
            self.unmatched += Counter({str(IGNORE): int((targets == UNMATCHED).sum())})
            return targets

        stored = stored.astype(np.int32)
        values = self._codes(stored) if self.by_code else self._colours(stored)
        targets = self.labelling.from_codes(values) if self.by_code else self.labelling.from_colours(values)
        targets[outside | transparent | (is_nodata & (targets == UNMATCHED))] = OUTSIDE
        self._match_strays(values, targets)
        return targets

    def _sample(self, window: Window, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """The nearest pixels at full resolution. GDAL would take a mosaic's averaged overviews."""
        rows, columns = centres(window, shape)
        width = int(columns[-1] - columns[0]) + 1
        slabs = np.split(rows, np.flatnonzero(np.diff(rows // max(PIXELS_AT_ONCE // width, 1))) + 1)
        values, masks = [], []
        for own in slabs:
            slab = Window(int(columns[0]), int(own[0]), width, int(own[-1] - own[0]) + 1)
            size = slab.height, slab.width
            index = np.s_[:, :] if size == (len(own), shape[1]) else np.ix_(own - own[0], columns - columns[0])
            values.append(gdal.read_bands(self.dataset, None, slab, size, Resampling.nearest)[:, *index])
            if self.has_mask:
                masks.append(gdal.read_mask(self.dataset, 1, slab, size)[index])
        return np.concatenate(values, axis=1), ~np.concatenate(masks) if self.has_mask else np.zeros(shape, bool)

    def _codes(self, stored: np.ndarray) -> np.ndarray:
        if np.ptp(stored, axis=0).max() > _OFF_LOSSY * self.is_lossy:
            raise NewfoundError(f'{self.path}: is a colour mask; give each class its colour, as in water = "#0000FF"')
        return self.meant_codes.take(stored[0], mode="clip") if self.is_lossy else stored[0]

    def _colours(self, stored: np.ndarray) -> np.ndarray:
        if self.palette is not None:
            return self.palette.take(stored[0], mode="clip")
        return _pack(np.broadcast_to(stored, (3, *stored.shape[1:])))

    def _match_strays(self, values: np.ndarray, targets: np.ndarray) -> None:
        """A colour close to a class's is that class. Zero is where nothing was drawn. The rest is counted."""
        stray = targets == UNMATCHED
        found, inverse, counts = np.unique(values[stray], return_inverse=True, return_counts=True)
        meant = found if self.by_code else self._meant_colours(found)
        matched = self.labelling.from_codes(meant) if self.by_code else self.labelling.from_colours(meant)
        matched[(matched == UNMATCHED) & (meant == 0)] = EMPTY
        targets[stray] = matched[inverse]
        left = np.flatnonzero(matched == UNMATCHED)
        for place in left[np.argsort(-counts[left])[:MOST_LISTED]]:
            self.unmatched[str(found[place]) if self.by_code else f"#{found[place]:06X}"] += int(counts[place])

    def _meant_colours(self, found: np.ndarray) -> np.ndarray:
        known = np.array(list(dict.fromkeys([*self.colours, 0, 0xFFFFFF])))
        distances = np.abs(_unpack(found)[:, None] - _unpack(known)).max(axis=2)
        return _snapped(found, known, distances, _OFF_LOSSY if self.is_lossy else _OFF_LOSSLESS)


def _snapped(found: np.ndarray, known: np.ndarray, distances: np.ndarray, most: int) -> np.ndarray:
    """Each value becomes the known one that it is near to, if that is less than half as far as the next one."""
    closest, second = np.partition(distances, 1, axis=1)[:, :2].T
    return np.where((closest <= most) & (2 * closest < second), known[distances.argmin(axis=1)], found)


def _meant_codes(label: LabelFile, labelling: Labelling) -> np.ndarray:
    """The code that each grey of a JPEG stands for. A class that lists 1 and 255 is read by the 255."""
    listed = (item.codes or (item.code,) for item in labelling.classes)
    legible = ([code for code in own if code >= SMALL_CODES] or own for own in listed)
    codes = sorted({0, *(code for own in legible for code in own)})
    if np.diff(codes).min(initial=255) < SMALL_CODES:
        raise blurred_codes(label)
    greys, known = np.arange(256), np.union1d(codes, [255] * (codes[-1] <= 255 - SMALL_CODES)).astype(int)
    return _snapped(greys, known, np.abs(greys[:, None] - known), _OFF_LOSSY)


def is_black_and_white(path: Path) -> bool | None:
    """Whether a mask holds 255 and 0 and nothing else; None if it is all 0, and so cannot tell."""
    with ExitStack() as stack, gdal.gdal_settings():
        stored = gdal.open_dataset(path, stack)
        values = distinct(stored)
        if gdal.is_lossy(stored):
            return max(values) >= _HALF_BRIGHT or None
        return None if values <= {0} else values <= {0, 255} and stored.nodata != 255


def _pack(rgb: np.ndarray) -> np.ndarray:
    return rgb[0] << 16 | rgb[1] << 8 | rgb[2]


def _unpack(colours: np.ndarray) -> np.ndarray:
    return (colours[:, None] >> np.array([16, 8, 0]) & 255).astype(np.int16)
