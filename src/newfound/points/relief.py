"""How tall and how dense a sample of points is, without a terrain model."""

from typing import NamedTuple

import numpy as np

SAMPLED_POINTS = 200_000  # from the start of a file, which is mostly one stretch of ground
FEWEST_POINTS = 5000  # fewer may all be one object
_CELL_VOXELS = 6  # wide enough that some point near a tree or a wall is on the ground
_TALL_PERCENTILE = 95  # of the cells, so that a mast or a bird counts for nothing


class Relief(NamedTuple):
    tall: float  # metres, from the top of a cell to the lowest point in it or beside it
    density: float  # points per square metre


def measure_relief(xyz: np.ndarray, voxel: float) -> Relief:
    """Of (3, N) positions in metres."""
    side = _CELL_VOXELS * voxel
    x, y = np.floor((xyz[:2] - np.median(xyz[:2], axis=1, keepdims=True)) / side).clip(-(2**30), 2**30).astype(np.int64)
    cells, cell_of = np.unique((x << 32) + y, return_inverse=True)
    lowest, highest = np.full(len(cells), np.inf), np.full(len(cells), -np.inf)
    np.minimum.at(lowest, cell_of, xyz[2])
    np.maximum.at(highest, cell_of, xyz[2])
    floor = lowest
    for beside in (cells + (dx << 32) + dy for dx in (-1, 0, 1) for dy in (-1, 0, 1)):
        places = np.searchsorted(cells, beside).clip(max=len(cells) - 1)
        floor = np.where(cells[places] == beside, np.minimum(floor, lowest[places]), floor)
    return Relief(float(np.percentile(highest - floor, _TALL_PERCENTILE)), xyz.shape[1] / len(cells) / side**2)
