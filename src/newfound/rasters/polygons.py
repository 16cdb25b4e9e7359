"""Labels from polygons."""

from functools import partial
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.warp import transform, transform_bounds

from newfound.core.classes import Labelling
from newfound.core.errors import NewfoundError, not_one_of, reading
from newfound.rasters.raster import Raster, Window


class Polygons:
    """Where polygons overlap, the smaller one wins: a building inside a field is a building."""

    def __init__(self, path: Path, attribute: str | None, raster: Raster, labelling: Labelling) -> None:
        self.raster, self.unlisted = raster, labelling.unlisted
        with reading(path, "a vector file"):
            layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
            if len(layers) != 1:
                raise NewfoundError(f"{path}: has {len(layers)} layers; export the one with the labels by itself")
            about = pyogrio.read_info(path, layer=layers[0])
            field = _label_field(path, attribute, about["fields"].tolist())
            moved = about["crs"] and raster.crs
            bounds = transform_bounds(raster.crs, about["crs"], *raster.bounds()) if moved else raster.bounds()
            _, _, shapes, (values,) = pyogrio.raw.read(path, layer=layers[0], columns=[field], bbox=bounds)
            polygons = shapely.from_wkb(shapes)
            if moved and len(polygons):
                to_raster = partial(transform, about["crs"], raster.crs)
                polygons = shapely.transform(polygons, to_raster, interleaved=False)
        order = np.argsort(-shapely.area(polygons))
        self.tree = shapely.STRtree(polygons[order])
        self.targets = labelling.from_attributes(values[order].tolist())

    def __call__(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        targets = np.full(shape, self.unlisted, np.int16)
        hits = np.sort(self.tree.query(shapely.box(*self.raster.bounds(window))))
        if len(hits):
            grid = self.raster.transform @ Affine.translation(window.left, window.top)
            grid = grid @ Affine.scale(window.width / shape[1], window.height / shape[0])
            rasterize(
                zip(self.tree.geometries[hits], self.targets[hits].tolist(), strict=True), out=targets, transform=grid
            )
        return targets


def _label_field(path: Path, attribute: str | None, fields: list[str]) -> str:
    if attribute is None:
        if len(fields) != 1:
            raise NewfoundError(f'{path}: add `attribute = "..."` to name the class field, one of: {", ".join(fields)}')
        return fields[0]
    matches = [field for field in fields if field.casefold() == attribute.casefold()]
    if not matches:
        raise NewfoundError(f"{path}: {not_one_of('attribute', attribute, fields)}")
    return matches[0]
