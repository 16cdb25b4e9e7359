"""Which pixels are "on" in a mask of one class. This runs in a reader process."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, Resampling

from newfound.core.errors import NewfoundError
from newfound.core.source import LabelFile
from newfound.rasters import gdal
from newfound.rasters.raster import windows_over

PIXELS_AT_ONCE = 1 << 22
MOST_LISTED = 1000  # distinct values that are told apart in a window
SMALL_CODES = 16  # values under this look black. They are codes, not paint, and JPEG's noise is as large
IGNORE = 255  # beside small codes, as in Pascal VOC and Cityscapes
_FULLY_ON = range(250, 256)  # white, give or take colour management


class OneClass:
    """Settled once, from all the values in the file."""

    def __init__(self, stored: Any, label: LabelFile) -> None:
        values = distinct(stored)
        self.brightness = _palette_brightness(stored, values)
        values = {value for value in values if value != stored.nodata}
        if self.brightness is not None:
            values = {self.brightness[int(value)] for value in values}
        values = {value for value in values if value > 0}
        # On a map, transparency marks where a warped mask ends. Elsewhere it is the canvas under black paint.
        self.by_alpha = not values and stored.transform.is_identity and _is_partly_transparent(stored)
        codes, is_lossy = values - {IGNORE}, gdal.is_lossy(stored)
        self.ignores = not is_lossy and (_are_small(codes) or (label.has_small_codes and not codes))
        self.faintest = _faintest(codes if self.ignores else values, is_lossy, label)

    def __call__(self, bands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these (bands, rows, columns), without alpha, are on, and where they are to be ignored."""
        values = bands.max(axis=0)
        if self.brightness is not None:
            values = self.brightness.take(values.astype(np.intp), mode="clip")
        return (values >= self.faintest) | self.by_alpha, (values == IGNORE) & self.ignores


def _are_small(codes: set[float]) -> bool:
    return 0 < max(codes, default=0) < SMALL_CODES


def has_small_codes(path: Path) -> bool:
    """Whether this mask draws its class as 1 or the like, and not in white."""
    with ExitStack() as stack, gdal.gdal_settings():
        stored = gdal.open_dataset(path, stack)
        values = distinct(stored)
        is_plain = not gdal.is_lossy(stored) and _palette_brightness(stored, values) is None
        return is_plain and _are_small(values - {IGNORE, stored.nodata})


def _faintest(values: set[float], is_lossy: bool, label: LabelFile) -> float:
    """The least value that is on. A brush leaves a faint rim, and JPEG noise, so those count from half way."""
    if not values:
        return np.inf
    if is_lossy and max(values) < SMALL_CODES:
        raise blurred_codes(label)
    if is_lossy or (len(values) > 1 and max(values) in _FULLY_ON):
        return max(values) / 2
    if len(values) > 1 and max(values) <= 1:  # shares of a pixel, or probabilities
        return 0.5
    if len(values) > 1 and label.is_class_guessed:
        raise NewfoundError(
            f"{label.path}: is named for the class {label.class_name}, but holds several values; if they are all "
            f'that class, give it an entry with `class = "{label.class_name}"`, and otherwise rename it'
        )
    return min(*values, 1) / 2  # halved, since warping rounds the values to float32


def blurred_codes(label: LabelFile) -> NewfoundError:
    return NewfoundError(
        f"{label.path}: is compressed as JPEG, which blurs class codes; save the mask again as PNG, or if it "
        'is in colour, give each class its colour, as in water = "#0000FF"'
    )


def _palette_brightness(stored: Any, used: set[float]) -> np.ndarray | None:
    """Of each entry, if the mask is drawn on black and that is not entry 0. Otherwise the entries are codes."""
    if stored.colorinterp[0] != ColorInterp.palette:
        return None
    palette = np.array(list(stored.colormap(1).values()))
    colours, is_opaque = palette[:, :3], palette[:, 3] > 0
    brightness = colours.max(axis=1) * is_opaque
    has_black = not brightness.take(np.array(list(used), np.intp), mode="clip").all()
    is_two_tone = np.isin(colours.sum(axis=1), (0, 3 * 255)).all()  # so a tile without any black is read alike
    return brightness if brightness[0] and (has_black or is_two_tone) else None


def _is_partly_transparent(stored: Any) -> bool:
    return stored.colorinterp[-1] == ColorInterp.alpha and 0 in distinct(stored, [stored.count])


def distinct(stored: Any, bands: list[int] | None = None) -> set[float]:
    """The values of the brightest of these bands; by default, of all but alpha."""
    bands, found = bands or list(stored.indexes[: 1 if stored.count < 3 else 3]), set()
    for window in windows_over(stored.shape, max(PIXELS_AT_ONCE // stored.width, 1), stored.width):
        values = gdal.read_bands(stored, bands, window, (window.height, window.width), Resampling.nearest)
        found.update(np.unique(np.nan_to_num(values).max(axis=0))[-MOST_LISTED:].tolist())
    return found
