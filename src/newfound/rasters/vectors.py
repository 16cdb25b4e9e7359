"""The layers of a vector file, and where their shapes lie on a raster. This runs in a reader process."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio.warp import transform, transform_bounds

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.rasters.gdal import earthly
from newfound.rasters.raster import Grid

Box = tuple[float, float, float, float]
_FEWEST_PIXELS = 2  # across a usual shape. In degrees, that would be 200 km
_SAMPLED_SHAPES = 200


@dataclass
class Layer:
    name: str
    is_only: bool  # in its file
    fields: list[str]
    bounds: Box | None  # None if it is empty
    crs: Any  # None if it states none. GeoJSON is in degrees by default, which counts only if its numbers allow it
    is_crs_assumed: bool
    read: Callable[..., tuple[Any, dict[str, np.ndarray]]]  # takes pyogrio's options; gives shapes and fields


def layers_of(path: Path) -> list[Layer]:
    if path.suffix.lower() == ".json" and (drawn := _labelme(path)):
        return [drawn]
    names = [name for name, geometry in pyogrio.list_layers(path) if geometry]
    return [_ogr_layer(path, name, is_only=len(names) == 1) for name in names]


def _ogr_layer(path: Path, name: str, is_only: bool) -> Layer:
    about = pyogrio.read_info(path, layer=name, force_total_bounds=True, force_feature_count=True)
    bounds = about["total_bounds"] if about["features"] else None
    crs = earthly(rasterio.CRS.from_user_input(about["crs"])) if about["crs"] else None
    is_assumed = not crs or (about["driver"] == "GeoJSON" and crs.is_geographic)
    if crs and crs.is_geographic and bounds and (np.abs(bounds) > (360, 90, 360, 90)).any():
        crs, is_assumed = None, True

    def read(**options: Any) -> tuple[Any, dict[str, np.ndarray]]:
        found, _, shapes, values = pyogrio.raw.read(path, layer=name, force_2d=True, **options)
        fields = dict(zip(found["fields"], values, strict=True))
        return None if shapes is None else shapely.from_wkb(shapes, on_invalid="fix"), fields

    return Layer(name, is_only, about["fields"].tolist(), bounds, crs, is_assumed, read)


def _labelme(path: Path) -> Layer | None:
    """The JSON that LabelMe and its kin write for each image: shapes with a label, in pixels."""
    content = json.loads(path.read_bytes())
    if isinstance(content, dict) and "annotations" in content and "images" in content:
        raise NewfoundError(f"{path}: holds COCO annotations; export them as masks, one for each image")
    if not isinstance(content, dict) or "shapes" not in content:
        return None
    shapes = np.array([_drawn_shape(path, shape) for shape in content["shapes"]], object)
    fields = {"label": np.array([shape["label"] for shape in content["shapes"]], object)}
    bounds = tuple(shapely.total_bounds(shapes)) if len(shapes) else None
    return Layer(path.stem, True, list(fields), bounds, None, True, lambda **_: (shapes, fields))


def _drawn_shape(path: Path, shape: dict[str, Any]) -> shapely.Geometry:
    points, kind = np.array(shape["points"], float), shape.get("shape_type") or "polygon"
    if kind == "polygon":
        return shapely.Polygon(points)
    if kind == "rectangle":
        return shapely.box(*points.min(axis=0), *points.max(axis=0))
    if kind == "circle":
        return shapely.Point(points[0]).buffer(np.linalg.norm(points[1] - points[0]))
    if kind in ("line", "linestrip"):
        return shapely.LineString(points)
    if kind in ("point", "points"):
        return shapely.MultiPoint(points)
    raise NewfoundError(f"{path}: has a shape of the kind '{kind}'; export its labels as a mask")


def shapes_in_pixels(
    path: Path, layer: Layer, grid: Grid, fields: list[str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The layer's shapes that lie on the raster, with these of their fields."""
    assert layer.bounds
    for frame, to_pixels in _frames(layer, grid):
        if shapely.box(*frame).intersects(shapely.box(*layer.bounds).envelope):
            shapes, values = layer.read(columns=fields, bbox=frame)
            return shapely.transform(shapes, to_pixels, interleaved=False) if len(shapes) else shapes, values
    if layer.is_only:  # one layer of several may well lie elsewhere
        spans = ("{:.7g}, {:.7g} to {:.7g}, {:.7g}".format(*box) for box in (layer.bounds, grid.bounds()))
        warn(f"{path}: its shapes ({next(spans)}) lie outside {grid.name} ({next(spans)}); check both systems")
    return np.empty(0, object), {field: np.empty(0) for field in fields}


def _frames(layer: Layer, grid: Grid) -> Iterator[tuple[Box, Callable]]:
    """What the layer's coordinates may be, likeliest first: the raster's bounds in them, and the way to pixels."""
    assert layer.bounds
    (rows, columns), (_, south, _, north) = grid.shape, layer.bounds

    def from_map(x: Any, y: Any) -> Any:
        return ~grid.to_map @ (np.asarray(x), np.asarray(y))

    in_pixels = (0, 0, columns, rows), lambda x, y: (x, y)
    from_top = (0, -rows, columns, 0), lambda x, y: (x, -y)
    if not grid.is_placed:  # drawn over a photo: in a GIS, which puts it under the x axis, or in a labelling tool
        yield (grid.bounds(), from_map) if south + north < 0 else in_pixels
        return
    reprojected = []
    if layer.crs and (crs := earthly(grid.crs)):
        to_map = partial(transform, layer.crs, crs)
        reprojected.append((transform_bounds(crs, layer.crs, *grid.bounds()), lambda x, y: from_map(*to_map(x, y))))
    as_raster = [(grid.bounds(), from_map)] * (layer.is_crs_assumed or not earthly(grid.crs))
    if not layer.is_crs_assumed or not _could_be_pixels(layer, grid):
        yield from (*reprojected, *as_raster)
        return
    # Only a raster that spans degrees itself could have shapes as large as these.
    yield from (frame for frame in reprojected if frame[0][2] - frame[0][0] > _FEWEST_PIXELS)
    yield from as_raster * (not reprojected)
    yield from_top if south + north < 0 else in_pixels


def _could_be_pixels(layer: Layer, grid: Grid) -> bool:
    """Labelling tools write GeoJSON in pixels, even for an image that has a georeference."""
    assert layer.bounds
    (rows, columns), (west, south, east, north) = grid.shape, layer.bounds
    if west < -0.1 * columns or east > 1.1 * columns or max(-south, north) > 1.1 * rows:
        return False
    boxes = shapely.bounds(layer.read(columns=[], max_features=_SAMPLED_SHAPES)[0])
    return bool(np.nanmedian((boxes[:, 2:] - boxes[:, :2]).max(axis=1)) >= _FEWEST_PIXELS)
