"""Halos: the points that a file takes from adjacent files, so that no seam shows where they meet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from newfound.core.files import atomic
from newfound.points.formats.base import Cloud
from newfound.points.spec import BLOCK, GROUND_CELL, PointSpec
from newfound.points.store import TERRAIN_CONTEXT, Store

HALO = 16  # voxels of context round a tile
REACH = TERRAIN_CONTEXT * BLOCK


def write_halo(cloud: Cloud, spec: PointSpec, path: Path) -> None:
    """Write the points near the cloud's edge, and from further in the lowest ones, which the terrain needs."""
    store = Store(cloud, spec, path.parent)
    positions, tables = [np.empty((3, 0))], [np.empty((0, store.width), np.float32)]
    for chunk in cloud.chunks():
        xyz, table = chunk.xyz(), store.table(chunk)
        depth = np.where(chunk.withheld(), np.inf, _depth_inside(xyz, cloud, store.scale))
        keep = depth < HALO
        (inner,) = np.nonzero(~keep & (depth < REACH))
        if len(inner):
            x, y = ((xyz[:2, inner] - xyz[:2, inner].min(axis=1, keepdims=True)) * store.scale[:2, None]) // (
                GROUND_CELL / 2
            )
            cells = (x * (y.max() + 1) + y).astype(np.int64)
            if cells.max() > 50 * len(cells):
                cells = np.unique(cells, return_inverse=True)[1]
            lowest = np.full(cells.max() + 1, np.inf)
            heights = xyz[2, inner] * store.scale[2]
            np.minimum.at(lowest, cells, heights)
            keep[inner[heights == lowest[cells]]] = True
        positions.append(xyz[:, keep])
        tables.append(table[keep])
    with atomic(path) as partial:
        np.savez(partial, xyz=np.concatenate(positions, axis=1), table=np.concatenate(tables), top=store.brightest)
    store.close()


def add_halos(store: Store, cloud: Cloud, paths: Sequence[Path]) -> None:
    """Add the halo points that lie near the cloud and outside it."""
    for path in paths if store.own_rows else ():
        with np.load(path) as halo:
            xyz = halo["xyz"]
            depth = _depth_inside(xyz, cloud, store.scale)
            keep = (depth <= 0) & (depth > -REACH)
            store.add_halo(np.ascontiguousarray(xyz[:, keep]), halo["table"][keep], float(halo["top"]))


def _depth_inside(xyz: np.ndarray, cloud: Cloud, scale: np.ndarray) -> np.ndarray:
    """How many voxels inside the cloud's bounds each point lies."""
    assert cloud.bounds is not None
    west, south, east, north = cloud.bounds
    x, y = xyz[:2]
    return np.minimum(np.minimum(x - west, east - x) * scale[0], np.minimum(y - south, north - y) * scale[1])
