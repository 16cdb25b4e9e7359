"""A point cloud as a scene, whose elements are its finest voxels."""

from collections.abc import Iterator, Sequence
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
from newfound.points.surroundings import GAPS, HEIGHT_RAMPS, contrast, gaps, heights_over_ground, on_same_side, ramps
from newfound.points.voxels import GEOMETRY, Level, build_level, squash

LEVELS = 4
COARSEST = 2 ** (LEVELS - 1)
_FIRST_THICKNESS = 0.4  # of layers that are not graded
_USUAL_COLOUR = 0.4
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
    channels = sum(CHANNEL_WIDTHS[name] for name in spec.channels)
    first, coarse = (3 if spec.preparation else len(GEOMETRY) + len(_RELIEF)) + channels, len(GEOMETRY)
    if spec.encoding > 1:
        first += len(HEIGHT_RAMPS) - 1 + ("colour" in spec.channels)
        coarse += len(GAPS) + ("intensity" in spec.channels)
    return [first, *[coarse] * (LEVELS - 1)]


class PointScene(Scene):
    def __init__(self, table: np.ndarray, spec: PointSpec, crop_starts: Sequence[float] = (0,)) -> None:
        """`table` holds the points. Crops lie side by side along x, at least three coarsest voxels apart."""
        self.encoding = spec.encoding
        thickness = None if spec.encoding > 1 else 1.0 if spec.preparation else _FIRST_THICKNESS
        levels = [build_level(table, 1.0, thickness)]
        for depth in range(1, LEVELS):
            levels.append(build_level(levels[-1].table, 2.0**depth, 2.0**depth))
        first = levels[0]
        self.voxel_of = first.parent
        self.table = first.table
        self.columns = channel_columns(spec.channels)
        self.near = self.alike = torch.from_numpy(first.near)  # smoothing keeps to the second
        self.links = [torch.from_numpy(level.neighbours) for level in levels]
        self.parents = [torch.from_numpy(level.parent) for level in levels[1:]]
        self.children = [[torch.from_numpy(level.members), torch.from_numpy(level.starts)] for level in levels[1:]]
        self.inputs = [self._first_inputs(first, table), *self._coarse_inputs(levels)]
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
        if self.encoding > 1:
            heights = heights_over_ground(level)
            self.alike = torch.from_numpy(on_same_side(level.near, heights))
            parts.append(torch.from_numpy(ramps(heights)))
        for name, columns in self.columns.items():
            values = torch.from_numpy(level.table[:, columns]).contiguous()
            if name == "intensity":
                values = contrast(values, self.links[0], 2)
            elif name == "colour" and self.encoding > 1:  # no colour is not black, but unremarkable
                has_colour = (values > 0).any(1, keepdim=True)
                values = torch.cat([has_colour, (values - _USUAL_COLOUR) * has_colour], 1)
            parts.append(values)
        return torch.cat(parts, dim=1)

    def _coarse_inputs(self, levels: Sequence[Level]) -> Iterator[Tensor]:
        points = np.diff(levels[0].starts)
        for depth, level in enumerate(levels[1:], 1):
            parts = [torch.from_numpy(level.geometry)]
            if self.encoding > 1:
                points = np.bincount(level.parent, points)
                parts.append(gaps(level, 2.0**depth, torch.from_numpy(points).float()))
                if columns := self.columns.get("intensity"):
                    parts.append(contrast(torch.from_numpy(level.table[:, columns]), self.links[depth], 1))
            yield torch.cat(parts, 1)

    def shape_at_all_scales(self) -> Tensor:
        """The geometry and returns of each voxel and its surroundings, and the geometry of those that it lies in."""
        own, index = self.measured[:, : len(GEOMETRY) + len(_RELIEF)], torch.arange(len(self))
        if columns := self.columns.get("returns"):
            own = torch.cat([own, torch.from_numpy(self.table[:, columns])], 1)
        parts = [own, self.smooth(own, 3)]
        for parent, inputs in zip(self.parents, self.inputs[1:], strict=True):
            index = parent[index]
            parts.append(inputs[index, : len(GEOMETRY)])
        return torch.cat(parts, 1)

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
            values = gather_mean(values, self.alike)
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
