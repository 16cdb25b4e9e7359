"""Which rasters and vector files lie over which."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.warp import transform_bounds

from newfound.core.isolation import run_isolated
from newfound.core.source import VECTOR_SUFFIXES
from newfound.rasters import gdal

Footprint = list[tuple[Any, Any]]  # the bounds and system of each layer that holds anything


def overlapping(
    files: Sequence[Path], others: Sequence[Path], several: bool, crs: str | None = None
) -> list[tuple[Path, ...]] | None:
    """For each file, the others that overlap it, or the one that covers it. None if any has no georeference.

    `crs` is for files that state none.
    """
    footprints = []
    for place, path in enumerate((*files, *others)):
        footprints.append(
            run_isolated(path, "a raster or vector file", _footprint, path, crs if place < len(files) else None)
        )
        if footprints[-1] is None:
            return None
    common = next((own for footprint in footprints for _, own in footprint or () if own), None)
    shapes = [shapely.union_all([_box(*layer, common) for layer in footprint or ()]) for footprint in footprints]
    tree, partners = shapely.STRtree(shapes[len(files) :]), []
    for box in shapes[: len(files)]:
        hits = np.sort(tree.query(box))
        shares = shapely.area(shapely.intersection(tree.geometries[hits], box)) / box.area
        # One small shape covers next to nothing of a large image, while an adjacent tile only grazes it.
        within = shapely.within(tree.geometries[hits], box)
        chosen = hits[(shares > 1e-6) | within] if several else hits[shares > 0.9]
        partners.append(tuple(others[hit] for hit in chosen) if several or len(chosen) == 1 else ())
    return partners


def is_empty(path: Path) -> bool:
    """Whether it is a vector file without shapes, as tools write for a tile that has no objects."""
    return path.suffix.lower() in VECTOR_SUFFIXES and run_isolated(path, "a vector file", _footprint, path, None) == []


def _box(bounds: Any, crs: Any, common: Any) -> shapely.Geometry:
    west, south, east, north = transform_bounds(crs, common, *bounds) if crs and crs != common else bounds
    return shapely.MultiPoint([(west, south), (east, north)]).envelope


def _footprint(path: Path, given_crs: str | None) -> Footprint | None:
    if path.suffix.lower() in VECTOR_SUFFIXES:
        from newfound.rasters.vectors import layers_of

        return [(layer.bounds, layer.crs) for layer in layers_of(path) if layer.bounds]
    with ExitStack() as stack:
        grid = gdal.grid_of(gdal.open_dataset(path, stack), given_crs)
        return [(grid.bounds(), gdal.earthly(grid.crs))] if grid.is_placed else None
