"""Opening raster files with GDAL, upright and on a common grid. All of this runs in a reader process."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

from newfound.core.errors import NewfoundError, reading
from newfound.core.files import encoded
from newfound.core.georeference import Georeference, georeference, plan, read_prj, read_wkt
from newfound.rasters.raster import MAX_BANDS, Grid, Shape, Window, to_stored

MAX_SIDE = 500_000
MAX_PIXELS = 50_000_000_000
CACHE_BYTES = 160 << 20
_ORIENTATION_TAG = 274


def gdal_settings() -> rasterio.Env:
    """A bounded cache, and errors where GDAL would pass a truncated JPEG or PNG off as whole."""
    return rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_ERROR_ON_LIBJPEG_WARNING=True, GDAL_PNG_WHOLE_IMAGE_OPTIM=False)


def open_dataset(path: Path, stack: ExitStack) -> Any:
    """Overviews are never read: a GIS may have made them in any way, and from an earlier version of the file."""
    if encoded(str(path)).decode() != str(path):
        raise NewfoundError(f"{path}: GDAL cannot open a file whose name is not plain UTF-8; rename it")
    with reading(path, "a raster"), gdal_settings():
        dataset = rasterio.open(path)
        # Only what has a georeference is ever resampled, and this option garbles the transform of what has none.
        if dataset.count and not dataset.transform.is_identity and (dataset.overviews(1) or dataset.driver == "JPEG"):
            dataset.close()
            dataset = rasterio.open(path, OVERVIEW_LEVEL="NONE")
    stack.callback(dataset.close)
    rows, columns = dataset.shape
    if max(rows, columns) > MAX_SIDE or rows * columns > MAX_PIXELS or not 0 < dataset.count <= MAX_BANDS:
        raise NewfoundError(
            f"{path}: claims {columns:,} x {rows:,} pixels in {dataset.count} bands; the limits are {MAX_SIDE:,} "
            f"to a side, {MAX_PIXELS:,} in all and 1 to {MAX_BANDS} bands, so split it into tiles"
        )
    if "complex" in dataset.dtypes[0]:
        raise NewfoundError(f"{path}: holds complex numbers; convert them to amplitudes")
    if not np.isfinite(dataset.transform).all() or not 0 < abs(dataset.transform.determinant) < 1e20:
        raise NewfoundError(f"{path}: its georeference gives its pixels no size or no place; export it again")
    return dataset


def listed_files(path: Path) -> list[Path]:
    with gdal_settings(), rasterio.open(path) as dataset:
        overviews = (".ovr", ".ovr.aux.xml", ".rrd")
        return [Path(name) for name in dataset.files if not name.lower().endswith(overviews)]


def is_lossy(dataset: Any) -> bool:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    if structure.get("COMPRESSION_REVERSIBILITY", "").startswith("LOSSLESS"):  # WebP can be either
        return False
    is_jpeg = Path(dataset.name).suffix.lower() in (".jpg", ".jpeg")
    return is_jpeg or structure.get("COMPRESSION", "").endswith(("JPEG", "WEBP"))


def place_of(dataset: Any, given_crs: str | None) -> Georeference:
    """GDAL reads a world file, but not the .prj that comes with it."""
    if dataset.transform.is_identity:
        return Georeference()
    stated = read_wkt(dataset.crs.to_wkt(version="WKT2_2019")) if dataset.crs else read_prj(Path(dataset.name))
    middle = dataset.transform @ (dataset.width / 2, dataset.height / 2)
    return georeference(dataset.name, stated, given_crs, (*middle, 0.0))


def grid_of(dataset: Any, given_crs: str | None, by_pixel: bool = False) -> Grid:
    place, crs = place_of(dataset, given_crs), dataset.crs
    if place.crs is not None and (place.is_given or not crs):
        crs = rasterio.CRS.from_wkt(plan(place.crs).to_wkt())
    metres = place.metres[:2] if place.crs is not None else None
    orientation = getattr(dataset, "orientation", 1)
    return Grid(
        dataset.name, dataset.shape, crs, dataset.transform, metres, dataset.gcps, dataset.rpcs, orientation, by_pixel
    )


def earthly(crs: Any) -> Any:
    """The system, unless it is a local one that says nothing of where things are."""
    return crs if crs and (crs.is_projected or crs.is_geographic) else None


def read_bands(dataset: Any, indexes: Any, window: Window, shape: Shape, how: Resampling) -> np.ndarray:
    return dataset.read(indexes, window=rasterio.windows.Window(*window), out_shape=shape, resampling=how)


def read_mask(dataset: Any, index: int, window: Window, shape: Shape) -> np.ndarray:
    return dataset.read_masks(index, window=rasterio.windows.Window(*window), out_shape=shape) > 0


class Turned:
    """A dataset whose windows are those of the upright picture."""

    def __init__(self, dataset: Any, orientation: int) -> None:
        self.stored, self.orientation = dataset, orientation
        self.shape = self.height, self.width = dataset.shape[:: -1 if orientation >= 5 else 1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stored, name)

    def read(self, indexes: Any, window: Any, out_shape: Shape, **options: Any) -> np.ndarray:
        return self._upright(self.stored.read(indexes, **self._where(window, out_shape), **options))

    def read_masks(self, index: int, window: Any, out_shape: Shape) -> np.ndarray:
        return self._upright(self.stored.read_masks(index, **self._where(window, out_shape)))

    def _where(self, window: Any, shape: Shape) -> dict[str, Any]:
        (top, bottom), (left, right) = window.toranges()
        x, y = np.sort(to_stored(self.orientation, self.shape) @ (np.array([left, right]), np.array([top, bottom])))
        stored = rasterio.windows.Window(x[0], y[0], x[1] - x[0], y[1] - y[0])
        return {"window": stored, "out_shape": shape[:: -1 if self.orientation >= 5 else 1]}

    def _upright(self, values: np.ndarray) -> np.ndarray:
        turn = to_stored(self.orientation, self.shape)
        values = values.swapaxes(-1, -2) if turn.b else values
        return np.ascontiguousarray(values[..., :: int(turn.b + turn.e), :: int(turn.a + turn.d)])


def upright(dataset: Any) -> Any:
    """A photo as viewers show it. A georeference is about the stored pixels, so a file that has one is left alone."""
    from PIL import Image

    if not dataset.transform.is_identity or dataset.gcps[0] or dataset.rpcs:
        return dataset
    Image.MAX_IMAGE_PIXELS = None  # only its tags are read
    with suppress(OSError, ValueError, SyntaxError), Image.open(dataset.name) as photo:
        # A PNG's own method would decode the whole picture first.
        if (orientation := Image.Image.getexif(photo).get(_ORIENTATION_TAG, 1)) in range(2, 9):
            return Turned(dataset, int(orientation))
    return dataset


def align(dataset: Any, grid: Grid, stack: ExitStack, resampling: Resampling, **options: Any) -> Any:
    """The dataset on the grid: by georeference if both have one, and otherwise pixel for pixel.

    Warped values are floats, and NaN outside the dataset.
    """
    if grid.by_pixel or dataset.transform.is_identity or not grid.is_placed:
        return _pixel_for_pixel(dataset, grid)
    own_crs, crs = earthly(grid_of(dataset, None).crs), earthly(grid.crs)
    same_place = (~grid.transform @ dataset.transform).almost_equals(Affine.identity(), 1e-6)
    if dataset.shape == grid.shape and same_place and (not own_crs or not crs or own_crs == crs):
        return dataset
    crs = crs or own_crs or "EPSG:3857"  # with none on either side, any one will do for both
    target = {"crs": crs, "transform": grid.transform, "height": grid.shape[0], "width": grid.shape[1]}
    with reading(dataset.name, "a raster"):
        warped = WarpedVRT(
            dataset, src_crs=own_crs or crs, resampling=resampling, dtype="float32", nodata=np.nan, **target, **options
        )
    stack.callback(warped.close)
    return warped


def _pixel_for_pixel(dataset: Any, grid: Grid) -> Any:
    """A file without an orientation of its own is upright, unless it fits the photo only as that is stored."""
    turned = upright(dataset) if not grid.is_placed else dataset
    for candidate in (turned, Turned(dataset, grid.orientation) if grid.orientation >= 5 else dataset):
        if candidate.shape == grid.shape:
            return candidate
    raise NewfoundError(
        f"{dataset.name}: has {turned.width} x {turned.height} pixels and {grid.name} has "
        f"{grid.shape[1]} x {grid.shape[0]}; make them equal, or georeference both"
    )
