"""Labels from a raster of codes or colours."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, Resampling

from newfound.core.classes import UNLABELLED, Labelling
from newfound.core.errors import NewfoundError, reading
from newfound.rasters.raster import Raster, Window
from newfound.rasters.reader import align, gdal_settings, open_dataset


class Mask:
    def __init__(
        self,
        path: Path,
        layout: str | None,
        raster: Raster,
        labelling: Labelling,
        unmatched: Counter[int],
        stack: ExitStack,
    ) -> None:
        """Colours that are no class's are counted into `unmatched`."""
        self.path, self.layout, self.labelling, self.unmatched = path, layout, labelling, unmatched
        dataset = open_dataset(path, stack)
        self.colours = [int(rgb[1:], 16) for item in labelling.classes for rgb in item.colours]
        self.palette = None
        if self.colours and dataset.colorinterp[0] == ColorInterp.palette:
            self.palette = _pack(np.array(list(dataset.colormap(1).values())).T)
        plain = dataset.count < 3 and self.palette is None
        self.by_code = not self.colours or (plain and any(item.codes for item in labelling.classes))
        self.dataset = align(dataset, raster, stack, Resampling.nearest)

    def __call__(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        with reading(self.path, "a label raster"), gdal_settings():
            stored = self.dataset.read(window=rasterio.windows.Window(*window), out_shape=shape)
        outside = np.zeros(shape, bool)
        if stored.dtype.kind == "f":
            outside, stored = np.isnan(stored[0]), np.nan_to_num(stored).clip(-(2**30), 2**30)
        if len(stored) in (2, 4):
            outside |= stored[-1] == 0  # transparent
        stored = stored[: 1 if len(stored) < 3 or self.layout == "houston" else 3].astype(np.int32)
        if self.layout == "isprs":  # some masks have colours a little off the palette
            stored = np.where(stored >= 128, 255, 0)
        targets = self._from_codes(stored) if self.by_code else self._from_colours(stored, outside)
        if self.dataset.nodata is not None and len(stored) == 1:
            outside |= (stored[0] == self.dataset.nodata) & (targets == self.labelling.unlisted)
        targets[outside] = UNLABELLED
        return targets

    def _from_codes(self, stored: np.ndarray) -> np.ndarray:
        if (stored != stored[0]).any():
            raise NewfoundError(f'{self.path}: is a colour mask; give each class its colour, as in water = "#0000FF"')
        return self.labelling.from_codes(stored[0])

    def _from_colours(self, stored: np.ndarray, outside: np.ndarray) -> np.ndarray:
        rgb = np.broadcast_to(stored, (3, *outside.shape))
        colours = _pack(rgb) if self.palette is None else self.palette.take(stored[0], mode="clip")
        targets = self.labelling.from_colours(colours)
        stray = colours[(targets == self.labelling.unlisted) & ~outside]
        found, counts = np.unique(stray[~np.isin(stray, self.colours)], return_counts=True)
        self.unmatched.update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
        return targets


def _pack(rgb: np.ndarray) -> np.ndarray:
    return rgb[0] << 16 | rgb[1] << 8 | rgb[2]
