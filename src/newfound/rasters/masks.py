"""Labels from a raster of codes, of colours, or of one class. This runs in a reader process."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling

from newfound.core.classes import Labelling
from newfound.core.errors import NewfoundError, reading
from newfound.core.source import LabelFile
from newfound.rasters import gdal
from newfound.rasters.labels import EMPTY, OUTSIDE, UNMATCHED
from newfound.rasters.raster import Grid, Shape, Window, centres, windows_over

_PIXELS_AT_ONCE = 1 << 22
_HALF_BRIGHT, _FULLY_ON = 128, range(250, 256)
# How many levels a colour may be off. Colour management shifts a few; JPEG's ringing at an outline, dozens.
_OFF_LOSSLESS, _OFF_LOSSY = 3, 64
_CLOSEST_LOSSY_CODES = 16  # codes nearer than this cannot be told apart once JPEG has blurred them
_MOST_LISTED = 1000  # distinct unmatched values that are counted by name in a window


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
            self.only = None if label.class_name is None else labelling.target_of(label.class_name)
            self.faintest = self._faintest(stored, label) if label.class_name else 0
        is_plain = stored.count < 3 and self.palette is None
        self.by_code = not self.colours or (is_plain and any(item.codes for item in labelling.classes))
        if self.is_lossy and self.by_code and not label.class_name:
            self._check_lossy_codes()

    def _faintest(self, stored: Any, label: LabelFile) -> int:
        """The least value that is "on" in a mask of one class. A brush leaves a faint rim, and JPEG noise."""
        values = _distinct(stored) - {0, self.nodata}
        if self.is_lossy or (len(values) > 1 and max(values) in _FULLY_ON):
            return _HALF_BRIGHT
        if len(values) > 1 and label.is_class_guessed:
            raise NewfoundError(
                f"{self.path}: is named for the class {label.class_name}, but holds several values; if they are all "
                f'that class, give it an entry with `class = "{label.class_name}"`, and otherwise rename it'
            )
        return 1

    def _check_lossy_codes(self) -> None:
        codes = sorted({0, *self.labelling.codes()})
        if np.diff(codes).min(initial=255) < _CLOSEST_LOSSY_CODES and 255 not in codes:
            raise NewfoundError(
                f"{self.path}: is compressed as JPEG, which blurs class codes; save the mask again as PNG, or if it "
                'is in colour, give each class its colour, as in water = "#0000FF"'
            )

    def __call__(self, window: Window, shape: Shape) -> np.ndarray:
        with reading(self.path, "a label raster"), gdal.gdal_settings():
            stored, outside = self._sample(window, shape)
        if stored.dtype.kind == "f":
            outside, stored = outside | np.isnan(stored[0]), np.nan_to_num(stored).clip(-(2**30), 2**30)
        transparent = stored[-1] == 0 if len(stored) in (2, 4) else np.zeros(shape, bool)
        stored = stored[: 1 if len(stored) < 3 else 3].astype(np.int32)
        stored = self.repair(stored) if self.repair else stored
        is_nodata = stored[0] == self.nodata if len(stored) == 1 else np.zeros(shape, bool)
        if self.only is not None:
            is_on = (stored.max(axis=0) >= self.faintest) & ~transparent & ~is_nodata
            return np.where(outside, OUTSIDE, np.where(is_on, self.only, EMPTY)).astype(np.int16)

        values = self._codes(stored) if self.by_code else self._colours(stored)
        targets = self.labelling.from_codes(values) if self.by_code else self.labelling.from_colours(values)
        targets[outside | transparent | (is_nodata & (targets == UNMATCHED))] = OUTSIDE
        self._match_strays(values, targets)
        return targets

    def _sample(self, window: Window, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """The nearest pixels at full resolution. GDAL would take a mosaic's averaged overviews."""
        rows, columns = centres(window, shape)
        width = int(columns[-1] - columns[0]) + 1
        slabs = np.split(rows, np.flatnonzero(np.diff(rows // max(_PIXELS_AT_ONCE // width, 1))) + 1)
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
        if not self.is_lossy:
            return stored[0]
        codes = np.array([0, *(code for code in self.labelling.codes() if code >= _CLOSEST_LOSSY_CODES)])
        return codes[np.abs(np.arange(256)[:, None] - codes).argmin(axis=1)].take(stored[0], mode="clip")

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
        for place in left[np.argsort(-counts[left])[:_MOST_LISTED]]:
            self.unmatched[str(found[place]) if self.by_code else f"#{found[place]:06X}"] += int(counts[place])

    def _meant_colours(self, found: np.ndarray) -> np.ndarray:
        """The class colour, or black, that each is near to, if it is less than half as far as the next one."""
        known = np.array(list(dict.fromkeys([*self.colours, 0, 0xFFFFFF])))
        distances = np.abs(_unpack(found)[:, None] - _unpack(known)).max(axis=2)
        closest, second = np.partition(distances, 1, axis=1)[:, :2].T
        is_near = (closest <= (_OFF_LOSSY if self.is_lossy else _OFF_LOSSLESS)) & (2 * closest < second)
        return np.where(is_near, known[distances.argmin(axis=1)], found)


def is_black_and_white(path: Path) -> bool | None:
    """Whether a mask holds 255 and 0 and nothing else; None if it is all 0, and so cannot tell."""
    with ExitStack() as stack, gdal.gdal_settings():
        stored = gdal.open_dataset(path, stack)
        values = _distinct(stored)
        if gdal.is_lossy(stored):
            return max(values) >= _HALF_BRIGHT or None
        return None if values <= {0} else values <= {0, 255} and stored.nodata != 255


def _distinct(stored: Any) -> set[float]:
    """The values of the brightest band, alpha aside."""
    bands, found = list(stored.indexes[: 1 if stored.count < 3 else 3]), set()
    for window in windows_over(stored.shape, max(_PIXELS_AT_ONCE // stored.width, 1), stored.width):
        values = gdal.read_bands(stored, bands, window, (window.height, window.width), Resampling.nearest)
        found.update(np.unique(np.nan_to_num(values).max(axis=0))[-_MOST_LISTED:].tolist())
    return found


def _pack(rgb: np.ndarray) -> np.ndarray:
    return rgb[0] << 16 | rgb[1] << 8 | rgb[2]


def _unpack(colours: np.ndarray) -> np.ndarray:
    return (colours[:, None] >> np.array([16, 8, 0]) & 255).astype(np.int16)
