"""Which rasters and vector files lie over which."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from rasterio.warp import transform_bounds

from newfound.core.errors import reading
from newfound.core.source import VECTOR_SUFFIXES
from newfound.rasters.reader import open_dataset


def overlapping(files: Sequence[Path], others: Sequence[Path], several: bool) -> list[tuple[Path, ...]] | None:
    """For each file, the others that overlap it, or the one that covers it. None if any has no georeference."""
    footprints = [_footprint(path) for path in (*files, *others)]
    if any(bounds is None for bounds, _ in footprints):
        return None
    crs = footprints[0][1]
    boxes = [
        shapely.box(*(transform_bounds(own, crs, *bounds) if own and crs else bounds)) for bounds, own in footprints
    ]
    tree = shapely.STRtree(boxes[len(files) :])
    partners = []
    for box in boxes[: len(files)]:
        hits = np.sort(tree.query(box))
        shares = shapely.area(shapely.intersection(tree.geometries[hits], box)) / box.area
        chosen = hits[shares > 1e-6] if several else hits[shares > 0.9]
        partners.append(tuple(others[hit] for hit in chosen) if several or len(chosen) == 1 else ())
    return partners


def _footprint(path: Path) -> tuple[Any, Any]:
    if path.suffix.lower() in VECTOR_SUFFIXES:
        with reading(path, "a vector file"):
            about = pyogrio.read_info(path, layer=0, force_total_bounds=True)
        return about["total_bounds"], about["crs"]
    with ExitStack() as stack:
        dataset = open_dataset(path, stack)
        corners = np.array([dataset.transform @ (x, y) for x in (0, dataset.width) for y in (0, dataset.height)])
        return None if dataset.transform.is_identity else (*corners.min(axis=0), *corners.max(axis=0)), dataset.crs
