"""A point cloud as a scene, whose elements are its finest voxels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from newfound.core.kernels import kernel
from newfound.core.scene import Scene
from newfound.points import ground
from newfound.points.gather import gather_mean
from newfound.points.spec import PointSpec
from newfound.points.store import CHANNEL_WIDTHS, FIRST_CHANNEL, HEIGHT, TARGET, X, Y, Z, channel_columns
from newfound.points.voxels import GEOMETRY, Level, build_level, squash

LEVELS = 4
COARSEST = 2 ** (LEVELS - 1)
_FIRST_THICKNESS = 0.4  # thin enough to part grass from the ground it grows on
_RELIEF = ("over_lowest", "over_floor", "over_wide_floor", "tall", "thickness")
_OWN, _AROUND = (
    [(*GEOMETRY, *_RELIEF).index(name) for name in names]
    for names in (
        ("height", "tall", "over_floor", "over_bottom", "roughness", "support", "mean_step"),
        ("over_floor", "over_bottom", "roughness", "support", "levelness"),
    )
)


def input_widths(spec: PointSpec) -> list[int]:
    """Of `PointScene.inputs`."""
    own = 3 if spec.preparation else len(GEOMETRY) + len(_RELIEF)
    return [own + sum(CHANNEL_WIDTHS[name] for name in spec.channels), *[len(GEOMETRY)] * (LEVELS - 1)]


class PointScene(Scene):
    def __init__(self, table: np.ndarray, spec: PointSpec, crop_starts: Sequence[float] = (0,)) -> None:
        """`table` holds the points. Crops lie side by side along x, at least three coarsest voxels apart."""
        levels = [build_level(table, 1.0, 1.0 if spec.preparation else _FIRST_THICKNESS)]
        for depth in range(1, LEVELS):
            levels.append(build_level(levels[-1].table, 2.0**depth, 2.0**depth))
        first = levels[0]
        self.voxel_of = first.parent
        self.table = first.table
        self.columns = channel_columns(spec.channels)
        self.near = torch.from_numpy(first.near)
        self.links = [torch.from_numpy(level.neighbours) for level in levels]
        self.parents = [torch.from_numpy(level.parent) for level in levels[1:]]
        self.children = [[torch.from_numpy(level.members), torch.from_numpy(level.starts)] for level in levels[1:]]
        self.inputs = [self._first_inputs(first, table), *(torch.from_numpy(level.geometry) for level in levels[1:])]
        self.valid = torch.ones(len(first.table), dtype=torch.bool)
        # One member's label stands for a voxel, which on average teaches each class by its share.
        picks = first.starts[:-1] + np.arange(len(self), dtype=np.int32) % np.diff(first.starts)
        self.labels = torch.from_numpy(table[first.members[picks], TARGET]).long()
        ends = [0, *(int((first.table[:, X] < start).sum()) for start in crop_starts[1:]), len(self)]
        self.parts = [slice(start, end) for start, end in zip(ends, ends[1:], strict=False) if end > start]
        self.measured = self.inputs[0]
        if spec.preparation:
            corners = [self.positions[part] - self.positions[part].min(axis=0) for part in self.parts]
            self.inputs[0] = torch.from_numpy(
                np.hstack([np.concatenate(corners) * spec.voxel, self.table[:, FIRST_CHANNEL:]])
            )

    def _first_inputs(self, level: Level, points: np.ndarray) -> Tensor:
        floors = (ground.erosion(level.bottom, 1), ground.opening(level.bottom, 2), ground.opening(level.bottom, 6))
        relief = _relief(level.table, np.stack(floors), points, level.members, level.starts)
        parts = [torch.from_numpy(level.geometry), torch.from_numpy(relief)]
        for name, columns in self.columns.items():
            values = torch.from_numpy(level.table[:, columns]).contiguous()
            if name == "intensity":
                # Only its contrast with the surroundings, which no sensor's gain and no tile's content can shift.
                around = gather_mean(gather_mean(values, self.links[0]), self.links[0])
                values = (values - around) / (values.abs() + around.abs()).clamp_min(1e-20)
            parts.append(values)
        return torch.cat(parts, dim=1)

    @cached_property
    def descriptors(self) -> Tensor:
        """Returns and intensity are left out: they differ more between sensors than between classes."""
        first = self.measured
        colour = list(range(first.shape[1] - 3, first.shape[1])) if "colour" in self.columns else []
        return torch.cat([first[:, _OWN], self.smooth(first[:, _AROUND + colour], 3)], 1)

    @property
    def positions(self) -> np.ndarray:
        return self.table[:, :3]

    def neighbours(self) -> np.ndarray:
        return self.near.cpu().numpy()

    def smooth(self, values: Tensor, rounds: int = 1) -> Tensor:
        for _ in range(rounds):
            values = gather_mean(values, self.near)
        return values


@kernel
def _relief(
    table: np.ndarray, floors: np.ndarray, points: np.ndarray, members: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Each voxel's height over three local floors and over the terrain, and its own thickness."""
    result = np.empty((len(table), len(_RELIEF)), np.float32)
    for voxel in range(len(table)):
        first = members[starts[voxel]]
        i, j, z = int(points[first, X]), int(points[first, Y]), table[voxel, Z]
        for k in range(3):
            floor = floors[k, i, j]  # there is none where all the points around lie deep under the terrain
            result[voxel, k] = squash(z - min(floor, z), 0.5 + 0.75 * k) if np.isfinite(floor) else 0
        result[voxel, 3] = squash(table[voxel, HEIGHT], 12.0)
        spread = 0.0
        for k in range(starts[voxel], starts[voxel + 1]):
            spread = max(spread, abs(points[members[k], Z] - z))
        result[voxel, 4] = spread / _FIRST_THICKNESS
    return result
