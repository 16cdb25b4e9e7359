"""What the surroundings add to a voxel's own geometry: the exact ground under it, and gaps and contrasts."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from newfound.core.kernels import kernel
from newfound.points import ground
from newfound.points.gather import gather_mean
from newfound.points.store import HEIGHT, Z
from newfound.points.voxels import NEIGHBOURS, Level

# Voxels. One input rises from each of these heights to the next, so that a class can end sharply at any height.
HEIGHT_RAMPS = np.array([-0.3, 0.0, 0.12, 0.25, 0.5, 0.85, 1.25, 1.9, 2.7, 3.5, 5.0, 8.0], np.float32)
_RAISED = 0.3  # voxels over the ground: more than its noise, and less than a wheel
GAPS = ("openness", "gentle_slope", "density_contrast", "between_gaps")
# A column's lowest point is ground if it is under 2 voxels up, and next to nothing is lower within 2 columns of it,
# with or without the terrain's slope taken out.
_GROUND_RADIUS, _GROUND_CAP, _OVER_TERRAIN, _OVER_LEVEL = 2, 2.0, 0.2, 0.1
_WINDOWS = ((3, 1.0), (7, 0.1), (15, 0.01))  # columns, and weights: a wide one counts only where the narrow are empty
_NO_GROUND = 1e-4  # the weight of the terrain itself, which stands where all are
_GAP_DISTANCE = 2  # columns: 2 to 8 m over the levels of aerial lidar, from a footbridge's width to a road's
_GENTLE = 0.03  # a slope that water never has


def heights_over_ground(level: Level) -> np.ndarray:
    """The terrain has cells of 4 voxels, and is off by decimetres. The nearest ground points correct it."""
    with np.errstate(invalid="ignore"):
        is_ground = level.bottom_height - ground.opening(level.bottom_height, _GROUND_RADIUS) < _OVER_TERRAIN
        is_ground |= level.bottom - ground.opening(level.bottom, _GROUND_RADIUS) < _OVER_LEVEL
    is_ground &= level.bottom_height < _GROUND_CAP
    total, weight = (
        np.sum([share * ndimage.uniform_filter(grid, side, mode="constant") for side, share in _WINDOWS], axis=0)
        for grid in (np.where(is_ground, level.bottom_height, np.float32(0)), is_ground.astype(np.float32))
    )
    correction = np.repeat((total / (weight + _NO_GROUND)).ravel(), np.diff(level.columns))
    return level.table[:, HEIGHT] - correction


@kernel
def ramps(heights: np.ndarray) -> np.ndarray:
    result = np.empty((len(heights), len(HEIGHT_RAMPS) - 1), np.float32)
    for voxel in range(len(heights)):
        for k in range(len(HEIGHT_RAMPS) - 1):
            share = (heights[voxel] - HEIGHT_RAMPS[k]) / (HEIGHT_RAMPS[k + 1] - HEIGHT_RAMPS[k])
            result[voxel, k] = min(max(share, 0), 1)
    return result


@kernel
def on_same_side(near: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The same neighbours, with a voxel itself in place of each that is ground where it is not, or the reverse."""
    result = np.empty_like(near)
    for voxel in range(len(near)):
        for slot in range(NEIGHBOURS):
            other = near[voxel, slot]
            result[voxel, slot] = other if (heights[other] > _RAISED) == (heights[voxel] > _RAISED) else voxel
    return result


def gaps(level: Level, cell: float, points: Tensor) -> Tensor:
    """The columns of `GAPS`. `points` is how many each voxel holds."""
    sides = torch.from_numpy(_sides(level.table, level.neighbours, cell))
    between = np.repeat(_between_gaps(level.bottom_height >= _GROUND_CAP).ravel(), np.diff(level.columns))
    density = contrast(points[:, None], torch.from_numpy(level.neighbours), 1)
    return torch.cat([sides, density, torch.from_numpy(between)[:, None]], 1)


def _between_gaps(is_gap: np.ndarray) -> np.ndarray:
    """For each column, how far the ground is missing on two opposite sides, as it is beside a deck or an alley."""
    reach, (rows, columns) = _GAP_DISTANCE, is_gap.shape
    around = ndimage.uniform_filter(np.pad(is_gap, reach, constant_values=True).astype(np.float32), 3, mode="nearest")

    def shifted(di: int, dj: int) -> np.ndarray:
        return around[reach * (1 + di) :, reach * (1 + dj) :][:rows, :columns]

    return np.max([np.minimum(shifted(i, j), shifted(-i, -j)) for i, j in ((0, 1), (1, 0), (1, 1), (1, -1))], axis=0)


def contrast(values: Tensor, neighbours: Tensor, rounds: int) -> Tensor:
    """With the surroundings, from -1 to 1. No sensor's gain and no tile's content can shift it."""
    around = values
    for _ in range(rounds):
        around = gather_mean(around, neighbours)
    return (values - around) / (values.abs() + around.abs()).clamp_min(1e-20)


@kernel
def _sides(table: np.ndarray, neighbours: np.ndarray, cell: float) -> np.ndarray:
    """The share of a voxel's eight sides on which there is nothing, and its mean step to the others."""
    result = np.empty((len(table), 2), np.float32)
    for voxel in range(len(table)):
        empty = steps = 0.0
        for slot in range(1, NEIGHBOURS - 2):
            other = neighbours[voxel, slot]
            empty += other == voxel
            steps += abs(table[other, Z] - table[voxel, Z])
        slope = steps / cell / max(8 - empty, 1)
        result[voxel, 0], result[voxel, 1] = empty / 8, slope / (slope + _GENTLE)
    return result
