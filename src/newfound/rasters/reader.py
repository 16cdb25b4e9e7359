"""Reads a source's files through GDAL, as one stack, with its nodata, at any size. This runs in a reader process."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling

from newfound.core.errors import NewfoundError, reading
from newfound.core.georeference import UNITS, parse_given, read_wkt, stated_height_metres
from newfound.core.source import Source
from newfound.rasters import gdal
from newfound.rasters.raster import ORDINARY, Shape, Window, holds_nodata, sample_windows

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_PLAINLY_OPAQUE = 0.95  # the share of an alpha band's visible pixels that are at its maximum; only its rim is not


class _Layer:
    """The bands that one file brings."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.stored = dataset, getattr(dataset, "src_dataset", dataset)
        kinds = self.stored.colorinterp
        self.palette = None
        if kinds[0] == ColorInterp.palette:
            self.palette = np.array(list(self.stored.colormap(1).values()), np.uint8).T
        self.alpha = kinds.index(ColorInterp.alpha) + 1 if ColorInterp.alpha in kinds[1:] else None
        self.alpha_is_mask, self.could_be_otherwise = self._judge_alpha() if self.alpha else (False, False)

    def _judge_alpha(self) -> tuple[bool, bool]:
        """Whether the band tagged as alpha is a mask, and whether that is in doubt.

        Near-infrared is often tagged so. It is seldom at its maximum, but may be zero throughout a tile of water.
        """
        windows = list(sample_windows(self.dataset.shape))
        alpha, first = (
            np.concatenate([self._band(index, window).ravel() for window in windows]) for index in (self.alpha, 1)
        )
        visible = alpha[alpha > 0]
        if not len(visible):
            return bool((first == first[0]).all()), True
        is_mask = bool(np.isin(visible, (1, 255, 65535)).mean() >= 0.5)
        return is_mask, is_mask and bool(np.isin(visible, (255, 65535)).mean() < _PLAINLY_OPAQUE)

    def _band(
        self, index: Any, window: Window, shape: Shape | None = None, how: Resampling = Resampling.nearest
    ) -> np.ndarray:
        return gdal.read_bands(self.dataset, index, window, shape or (window.height, window.width), how)

    @property
    def indexes(self) -> list[int]:
        kinds = self.stored.colorinterp
        indexes = [index for index in self.dataset.indexes if not (self.alpha_is_mask and index == self.alpha)]
        if all(kind in kinds for kind in _RGB):
            indexes.sort(key=lambda index: _RGB.index(kinds[index - 1]) if kinds[index - 1] in _RGB else len(_RGB))
        return indexes

    @property
    def bands(self) -> int:
        return len(self.indexes) if self.palette is None else 3

    @property
    def is_scaled(self) -> bool:
        return set(self.stored.scales) != {1} or any(self.stored.offsets)

    @property
    def is_full(self) -> bool:
        """Whether it cannot have nodata."""
        is_masked = self.alpha_is_mask or self._masked_bands() or self.palette is not None
        return not is_masked and not any("float" in kind for kind in self.dataset.dtypes)

    def _masked_bands(self) -> list[int]:
        """Those for which GDAL has a mask, other than the alpha band that it would take for one."""
        flags = self.dataset.mask_flag_enums
        masked = [index for index in self.indexes if not {MaskFlags.all_valid, MaskFlags.alpha} & {*flags[index - 1]}]
        return masked[:1] if masked and MaskFlags.per_dataset in flags[masked[0] - 1] else masked

    def read(self, window: Window, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """The values as stored, and where they are valid."""
        smooth = Resampling.average if shape[1] < window.width else Resampling.bilinear
        how = smooth if self.palette is None else Resampling.nearest
        stored = np.stack([self._band(index, window, shape, how) for index in self.indexes])
        valid = self._band(self.alpha, window, shape) > 0 if self.alpha_is_mask else np.ones(shape, bool)
        if masked := self._masked_bands():
            masks = np.stack([gdal.read_mask(self.dataset, index, window, shape) for index in masked])
            ordinary = stored.dtype.kind in "iu" and self.dataset.nodata in ORDINARY
            valid &= masks.any(axis=0) if ordinary else masks.all(axis=0)
        if self.palette is not None:
            colours = self.palette.take(np.nan_to_num(stored[0]).astype(np.intp), 1, mode="clip")
            return colours[:3], valid & (colours[3] > 0)
        if stored.dtype.kind == "f":
            stored = stored.astype(np.float32, copy=False)
            valid &= np.isfinite(stored).all(axis=0)
        return stored, valid

    def scaled(self, stored: np.ndarray) -> np.ndarray:
        if not self.is_scaled or self.palette is not None:
            return stored
        scales, offsets = (
            np.array([own[index - 1] for index in self.indexes], np.float32)[:, None, None]
            for own in (self.stored.scales, self.stored.offsets)
        )
        return stored.astype(np.float32) * scales + offsets


class Stack:
    def __init__(self, source: Source, bands: int | None) -> None:
        self.source = source
        with ExitStack() as stack:
            stack.enter_context(gdal.gdal_settings())
            first = gdal.open_dataset(source.files[0], stack)
            first = gdal.upright(first) if source.upright else first
            self.grid = gdal.grid_of(first, source.crs, source.by_pixel)
            self.layers = [_Layer(first)]
            for path in (*source.files[1:], *([source.height] if source.height else [])):
                with reading(path, "a raster"):
                    dataset = gdal.open_dataset(path, stack)
                    self.layers.append(_Layer(gdal.align(dataset, self.grid, stack, Resampling.bilinear)))
            self.optical = self.layers[: len(source.files)]
            if source.height and self.layers[-1].bands != 1:
                raise NewfoundError(f"{source.height}: has {self.layers[-1].bands} bands; a height file has one")
            self._settle_alpha(bands)
            self.close = stack.pop_all().close

    def _settle_alpha(self, wanted: int | None) -> None:
        for layer in self.optical:
            found = sum(own.bands for own in self.layers)
            if layer.could_be_otherwise and wanted == found + (1 if layer.alpha_is_mask else -1):
                layer.alpha_is_mask = not layer.alpha_is_mask

    def facts(self) -> dict[str, Any]:
        """The attributes of a `Raster`."""
        first = self.layers[0]
        return {
            "grid": self.grid,
            "bands": sum(layer.bands for layer in self.layers),
            "has_height": self.source.height is not None,
            "height_metres": self._height_metres() if self.source.height else 1.0,
            "is_bytes": all(layer.stored.dtypes[0] == "uint8" and not layer.is_scaled for layer in self.optical),
            "is_unsigned": all("uint" in layer.stored.dtypes[0] and not layer.is_scaled for layer in self.optical),
            "is_lossy": gdal.is_lossy(first.stored),
            "black": first.stored.offsets[0],
            "_is_full": all(layer.is_full for layer in self.layers) and not isinstance(self.source.nodata, float),
        }

    def _height_metres(self) -> float:
        """By the height file's unit or vertical system. The user's word overrules them."""
        given, unit = parse_given(self.source.crs) if self.source.crs else (None, None)
        if unit := unit or (stated_height_metres(given) if given else None):
            return unit
        if unit := UNITS.get((self.layers[-1].stored.units[0] or "").strip().lower()):
            return unit
        with rasterio.Env(GTIFF_REPORT_COMPD_CS=True), rasterio.open(self.source.height) as dataset:
            crs = read_wkt(dataset.crs.to_wkt()) if dataset.crs else None
        return (crs and not isinstance(crs, Exception) and stated_height_metres(crs)) or 1.0

    def read(self, window: Window, shape: Shape) -> tuple[list[np.ndarray], np.ndarray]:
        """Each file's values, in as few bytes as hold them, and where all are valid."""
        parts = []
        for layer in self.layers:
            with reading(layer.stored.name, "a raster"):
                parts.append(layer.read(window, shape))
        stored, valid = [values for values, _ in parts], np.all([own for _, own in parts], axis=0)
        if isinstance(nodata := self.source.nodata, float):
            # A height of 0 is the ground, so a value that real pixels may have is looked for in the colours only.
            valid &= ~holds_nodata(stored[: len(self.optical)] if nodata in ORDINARY else stored, nodata)
        return [layer.scaled(values) for layer, values in zip(self.layers, stored, strict=True)], valid

    def valid(self, window: Window) -> np.ndarray:
        return self.read(window, (window.height, window.width))[1]
