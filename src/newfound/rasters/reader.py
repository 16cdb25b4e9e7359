"""Reads a source's files through GDAL, as one stack, with its nodata, at any size."""

import threading
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.vrt import WarpedVRT

from newfound.core.errors import NewfoundError, reading
from newfound.core.source import Source
from newfound.rasters.raster import MAX_BANDS, Raster, Window

MAX_SIDE = 500_000
MAX_PIXELS = 50_000_000_000
CACHE_BYTES = 160 << 20
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # photographs are welcome


class _Layer:
    """The bands that one file brings."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        kinds = dataset.colorinterp
        self.alpha = next((i for i in dataset.indexes if kinds[i - 1] == ColorInterp.alpha and self._masks(i)), None)
        self.indexes = [i for i in dataset.indexes if i != self.alpha]
        if all(kind in kinds for kind in _RGB):
            self.indexes.sort(key=lambda i: _RGB.index(kinds[i - 1]) if kinds[i - 1] in _RGB else len(_RGB))
        self.palette = None
        if kinds[0] == ColorInterp.palette:
            self.palette = np.array(list(dataset.colormap(1).values()), np.float32).T[:3]
        self.bands = len(self.indexes) if self.palette is None else 3
        self.scales, self.offsets = (
            np.array([values[i - 1] for i in self.indexes], np.float32)[:, None, None]
            for values in (dataset.scales, dataset.offsets)
        )
        self.is_scaled = bool((self.scales != 1).any() or self.offsets.any())
        self.flags = dataset.mask_flag_enums[0]
        self.is_full = self.flags == [MaskFlags.all_valid] and not self.alpha and "float" not in dataset.dtypes[0]

    def _masks(self, index: int) -> bool:
        """Whether a band tagged as alpha is one: near-infrared is often tagged so, and is seldom at its maximum."""
        dataset = self.dataset
        sample = dataset.read(index, out_shape=(min(dataset.height, 64), min(dataset.width, 512)))
        return dataset.count > 1 and 2 * np.isin(sample, (1, 255, 65535)).sum() >= np.count_nonzero(sample)

    def read(self, window: Window, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        dataset = self.dataset
        smooth = Resampling.average if shape[1] < window.width else Resampling.bilinear
        where = {"window": rasterio.windows.Window(*window), "out_shape": shape}
        how = smooth if self.palette is None else Resampling.nearest
        stored = np.stack([dataset.read(index, resampling=how, **where) for index in self.indexes])
        valid = np.ones(shape, bool)
        if self.alpha:
            valid &= dataset.read(self.alpha, **where) > 0
        elif MaskFlags.per_dataset in self.flags and MaskFlags.alpha not in self.flags:
            valid &= dataset.read_masks(1, **where) > 0
        if dataset.nodata is not None:
            missing = stored == np.array(dataset.nodata).astype(stored.dtype)
            # A real pixel may be black or white in one band, but no band of it holds -9999.
            ordinary = stored.dtype.kind in "iu" and dataset.nodata in (0, 255)
            valid &= ~(missing.all(axis=0) if ordinary else missing.any(axis=0))
        values = stored.astype(np.float32) if self.palette is None else self.palette.take(stored[0], 1, mode="clip")
        if self.is_scaled:
            values = values * self.scales + self.offsets
        if stored.dtype.kind == "f":
            valid &= np.isfinite(values).all(axis=0)
        return values, valid


class Files(Raster):
    def __init__(self, source: Source, stack: ExitStack) -> None:
        self.name = str(source)
        self._lock = threading.Lock()
        first = open_dataset(source.files[0], stack)
        self.shape, self.crs, self.transform = first.shape, first.crs, first.transform
        self.by_pixel = source.layout == "isprs"
        self.gcps, self.rpcs = first.gcps, first.rpcs
        others = [*source.files[1:], *([source.height] if source.height else [])]
        aligned = [align(open_dataset(path, stack), self, stack, Resampling.bilinear) for path in others]
        with reading(source, "a raster"), gdal_settings():
            self.layers = [_Layer(dataset) for dataset in (first, *aligned)]
        self.bands = sum(layer.bands for layer in self.layers)
        self.has_height = source.height is not None
        if self.has_height and self.layers[-1].bands != 1:
            raise NewfoundError(f"{source.height}: has {self.layers[-1].bands} bands; a height file has one")
        datasets = zip(source.files, self.layers, strict=False)
        self.is_bytes = all(_stored_type(layer.dataset) == "uint8" and not layer.is_scaled for _, layer in datasets)

    def read(self, window: Window, shape: tuple[int, int] | None = None) -> tuple[np.ndarray, np.ndarray]:
        with self._lock, reading(self.name, "a raster"), gdal_settings():
            parts = [layer.read(window, shape or (window.height, window.width)) for layer in self.layers]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([values for values, _ in parts]), np.all([valid for _, valid in parts], axis=0)

    def valid(self, window: Window) -> np.ndarray:
        if all(layer.is_full for layer in self.layers):
            return np.ones((window.height, window.width), bool)
        return super().valid(window)


def _stored_type(dataset: Any) -> str:
    return getattr(dataset, "src_dataset", dataset).dtypes[0]


def gdal_settings() -> rasterio.Env:
    """A bounded cache, and errors where GDAL would pass a truncated JPEG or PNG off as whole."""
    return rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_ERROR_ON_LIBJPEG_WARNING=True, GDAL_PNG_WHOLE_IMAGE_OPTIM=False)


def open_dataset(path: Path, stack: ExitStack) -> Any:
    with reading(path, "a raster"), gdal_settings():
        dataset = rasterio.open(path)
    stack.callback(dataset.close)
    rows, columns = dataset.shape
    if max(rows, columns) > MAX_SIDE or rows * columns > MAX_PIXELS or not 0 < dataset.count <= MAX_BANDS:
        raise NewfoundError(
            f"{path}: claims {columns:,} x {rows:,} pixels in {dataset.count} bands; the limits are {MAX_SIDE:,} "
            f"to a side, {MAX_PIXELS:,} in all and 1 to {MAX_BANDS} bands, so split it into tiles"
        )
    if "complex" in dataset.dtypes[0]:
        raise NewfoundError(f"{path}: holds complex numbers; convert them to amplitudes")
    return dataset


def align(dataset: Any, raster: Raster, stack: ExitStack, resampling: Resampling) -> Any:
    """The dataset on the raster's grid: by georeference if both have one, and otherwise pixel for pixel.

    Warped values are floats, and NaN outside the dataset.
    """
    same_crs = not dataset.crs or not raster.crs or dataset.crs == raster.crs
    same_place = (~raster.transform @ dataset.transform).almost_equals(Affine.identity(), 1e-6)
    placed = not (raster.by_pixel or dataset.transform.is_identity or raster.transform.is_identity)
    if dataset.shape == raster.shape and (not placed or (same_crs and same_place)):
        return dataset
    if not placed:
        raise NewfoundError(
            f"{dataset.name}: has {dataset.width} x {dataset.height} pixels and {raster.name} has "
            f"{raster.shape[1]} x {raster.shape[0]}; make them equal, or georeference both"
        )
    crs = raster.crs or dataset.crs or "EPSG:3857"  # with none on either side, any one will do for both
    grid = {"crs": crs, "transform": raster.transform, "height": raster.shape[0], "width": raster.shape[1]}
    with reading(dataset.name, "a raster"):
        warped = WarpedVRT(
            dataset, src_crs=dataset.crs or crs, resampling=resampling, dtype="float32", nodata=np.nan, **grid
        )
    stack.callback(warped.close)
    return warped
