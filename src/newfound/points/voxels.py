"""The voxel pyramid: voxels stacked in columns, and each one's neighbours, found once per level."""

from dataclasses import dataclass

import numpy as np

from newfound.core.kernels import kernel
from newfound.points.store import HEIGHT, X, Y, Z

NEIGHBOURS = 11  # itself, the nearest in height in each of 8 adjacent columns, and the next below and above
GEOMETRY = (
    "roughness",
    "levelness",
    "support",
    "step_up",
    "step_down",
    "mean_step",
    "gap_below",
    "gap_above",
    "over_bottom",
    "under_top",
    "bottom_height",
    "height",
)
_LAYERS = 4096
_LAYERS_BELOW = 256
NOISE_DEPTH = 3.0  # voxels under the terrain


@dataclass
class Level:
    table: np.ndarray  # the mean of each voxel's members
    parent: np.ndarray  # for each row of the finer table, its voxel
    members: np.ndarray  # the finer rows, voxel by voxel
    starts: np.ndarray  # where each voxel's members start, and the last one's end
    neighbours: np.ndarray
    near: np.ndarray  # the same, with itself in place of those too far up or down to touch it
    geometry: np.ndarray
    bottom: np.ndarray  # a grid of each column's lowest point
    bottom_height: np.ndarray  # the same, over the terrain
    columns: np.ndarray  # where each column's voxels start, and the last one's end


def build_level(finer: np.ndarray, cell: float, thickness: float | None) -> Level:
    """Group rows into columns `cell` wide, and each column into layers counted from its own lowest point.

    Without a `thickness`, the layers are graded: thin at the ground, and thicker further up.
    """
    ups = finer[:, Z] if thickness else _graded(finer)
    table, parent, members, starts, columns, bottom, heights = _voxelise(finer, cell, ups, thickness or 1.0)
    neighbours = _neighbours(table, columns, *bottom.shape)
    near, geometry = _geometry(table, neighbours, columns, bottom.ravel(), cell)
    return Level(table, parent, members, starts, neighbours, near, geometry, bottom, heights, columns)


@kernel
def _graded(points: np.ndarray) -> np.ndarray:
    """Heights over the terrain, in layers. Thin ones part grass from the ground; thick ones spare voxels in trees."""
    result = np.empty(len(points), np.float32)
    for i in range(len(points)):
        height = points[i, HEIGHT]
        result[i] = min(height, 1.5) / 0.2 + min(max(height - 1.5, 0), 3) / 0.4 + max(height - 4.5, 0) / 0.8
    return result


@kernel
def _voxelise(finer: np.ndarray, cell: float, ups: np.ndarray, thickness: float) -> tuple[np.ndarray, ...]:
    count, width = finer.shape
    nx, ny = int(finer[:, X].max() / cell) + 1, int(finer[:, Y].max() / cell) + 1
    column_of = np.empty(count, np.int32)
    ends = np.zeros(nx * ny + 1, np.int32)
    bottom = np.full(nx * ny, np.inf, np.float32)
    bottom_height, lowest_up = bottom.copy(), bottom.copy()
    for i in range(count):
        column = int(finer[i, X] / cell) * ny + int(finer[i, Y] / cell)
        column_of[i] = column
        ends[column + 1] += 1
        if finer[i, HEIGHT] > -NOISE_DEPTH * cell:
            bottom[column] = min(bottom[column], finer[i, Z])
            bottom_height[column] = min(bottom_height[column], finer[i, HEIGHT])
            lowest_up[column] = min(lowest_up[column], ups[i])
    for column in range(nx * ny):
        ends[column + 1] += ends[column]
    by_column = np.empty(count, np.int32)
    layer_of = np.empty(count, np.int16)
    for i in range(count):
        column = column_of[i]
        base = lowest_up[column] if bottom[column] < np.inf else ups[i] - finer[i, HEIGHT]
        # The small margin keeps heights that are exact multiples of the thickness off a layer's edge.
        layer = (ups[i] - base) / thickness + _LAYERS_BELOW + 0.0113
        by_column[ends[column]] = i
        layer_of[ends[column]] = min(max(layer, 0), _LAYERS - 1)
        ends[column] += 1

    parent = np.empty(count, np.int32)
    members = np.empty(count, np.int32)
    starts = np.empty(count + 1, np.int32)
    columns = np.zeros(nx * ny + 1, np.int32)
    filled = np.zeros(_LAYERS, np.int32)
    layers = np.empty(_LAYERS, np.int16)
    voxels = begin = 0
    for column in range(nx * ny):
        distinct = 0
        for k in range(begin, ends[column]):
            layer_k = layer_of[k]
            if filled[layer_k] == 0:
                place = distinct
                while place > 0 and layers[place - 1] > layer_k:
                    layers[place] = layers[place - 1]
                    place -= 1
                layers[place] = layer_k
                distinct += 1
            filled[layer_k] += 1
        cursor = begin
        for k in range(distinct):
            starts[voxels + k] = cursor
            cursor += filled[layers[k]]
            filled[layers[k]] = starts[voxels + k]
        for k in range(begin, ends[column]):
            members[filled[layer_of[k]]] = by_column[k]
            filled[layer_of[k]] += 1
        for k in range(distinct):
            filled[layers[k]] = 0
        voxels += distinct
        begin = ends[column]
        columns[column + 1] = voxels
    starts[voxels] = count

    table = np.zeros((voxels, width), np.float32)
    for voxel in range(voxels):
        share = np.float32(1) / np.float32(starts[voxel + 1] - starts[voxel])
        for k in range(starts[voxel], starts[voxel + 1]):
            i = members[k]
            parent[i] = voxel
            for field in range(width):
                table[voxel, field] += finer[i, field] * share
        table[voxel, X], table[voxel, Y] = max(table[voxel, X], 0), max(table[voxel, Y], 0)
    return table, parent, members, starts[: voxels + 1], columns, bottom.reshape(nx, ny), bottom_height.reshape(nx, ny)


@kernel
def _neighbours(table: np.ndarray, columns: np.ndarray, nx: int, ny: int) -> np.ndarray:
    """Where an adjacent column is empty, as in sparse data, the one behind it stands in."""
    result = np.empty((len(table), NEIGHBOURS), np.int32)
    z = table[:, Z].copy()
    for i in range(nx):
        for j in range(ny):
            first, end = columns[i * ny + j], columns[i * ny + j + 1]
            if first == end:
                continue
            for voxel in range(first, end):
                result[voxel, 0] = voxel
                result[voxel, 9], result[voxel, 10] = max(voxel - 1, first), min(voxel + 1, end - 1)
            for slot in range(1, 9):
                direction = slot - 1 if slot < 5 else slot
                other = other_end = 0
                for distance in (1, 2):
                    a, b = i + (direction // 3 - 1) * distance, j + (direction % 3 - 1) * distance
                    if other == other_end and 0 <= a < nx and 0 <= b < ny:
                        other, other_end = columns[a * ny + b], columns[a * ny + b + 1]
                for voxel in range(first, end):
                    while other + 1 < other_end and z[other + 1] + z[other] < 2 * z[voxel]:
                        other += 1
                    result[voxel, slot] = other if other < other_end else voxel
    return result


@kernel
def squash(value: float, half: float) -> float:
    """Into (-1, 1), reaching 0.5 at `half`: a taller tree is no stranger than a tall one."""
    return value / (abs(value) + half)


@kernel
def _geometry(
    table: np.ndarray, neighbours: np.ndarray, columns: np.ndarray, bottom: np.ndarray, cell: float
) -> tuple[np.ndarray, np.ndarray]:
    near = np.empty_like(neighbours)
    result = np.empty((len(table), len(GEOMETRY)), np.float32)
    unit = 1 / cell
    for column in range(len(columns) - 1):
        for voxel in range(columns[column], columns[column + 1]):
            x, y, z = table[voxel, X], table[voxel, Y], table[voxel, Z]
            n = sx = sy = sz = xx = yy = zz = xy = xz = yz = up = down = steps = others = touching = 0.0
            for slot in range(NEIGHBOURS):
                other = neighbours[voxel, slot]
                dx, dy, dz = ((table[other, X] - x) * unit, (table[other, Y] - y) * unit, (table[other, Z] - z) * unit)
                touches = dz * dz < 1.0 + dx * dx + dy * dy
                near[voxel, slot] = other if touches else voxel
                beside = 1.0 * (0 < slot < 9 and other != voxel)
                weight = 1.0 * (slot == 0 or (touches and other != voxel))
                up, down = max(up, dz * beside), min(down, dz * beside)
                steps += min(abs(dz), 3.0) * beside
                others += beside
                touching += weight * beside
                dx, dy, dz = dx * weight, dy * weight, dz * weight
                n, sx, sy, sz = n + weight, sx + dx, sy + dy, sz + dz
                xx, yy, zz = xx + dx * dx, yy + dy * dy, zz + dz * dz
                xy, xz, yz = xy + dx * dy, xz + dx * dz, yz + dy * dz
            xx, yy, zz = xx - sx * sx / n + 1e-4, yy - sy * sy / n + 1e-4, zz - sz * sz / n + 1e-4
            xy, xz, yz = xy - sx * sy / n, xz - sx * sz / n, yz - sy * sz / n
            # The adjugate gives the smallest eigenvalue, and the normal, without solving for either.
            minor_x, minor_y, minor_z = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
            minors = max(minor_x + minor_y + minor_z, 1e-12)
            determinant = xx * minor_x - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
            roughness = np.sqrt(max(determinant, 0.0) / minors / (n - 3)) if n > 3 else 0.4
            over_bottom = z - min(bottom[column], z)
            row = result[voxel]
            row[0], row[1], row[2] = squash(roughness, 0.1), minor_z / minors, (touching + 0.5) / (others + 1)
            row[3], row[4], row[5] = (squash(up, 1.0), squash(-down, 1.0), squash(steps / max(others, 1.0), 0.5))
            row[6] = squash((z - table[neighbours[voxel, 9], Z]) * unit, 2.0)
            row[7] = squash((table[neighbours[voxel, 10], Z] - z) * unit, 2.0)
            row[8] = squash(over_bottom * unit, 2.0)
            row[9] = squash((table[columns[column + 1] - 1, Z] - z) * unit, 2.0)
            row[10] = squash(table[voxel, HEIGHT] - over_bottom, 3.0)
            row[11] = squash(table[voxel, HEIGHT], 3.0)
    return near, result
