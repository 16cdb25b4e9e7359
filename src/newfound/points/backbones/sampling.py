"""Farthest-point sampling and nearest neighbours within each crop, as both transformers use them."""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn.functional import embedding_bag

from newfound.core.backbone import Lift
from newfound.core.kernels import kernel

_BUCKET = 128


@dataclass
class Sample:
    """The points of one level. Crops lie one after the other."""

    xyz: np.ndarray
    parts: list[slice]
    device: torch.device

    def __post_init__(self) -> None:
        self.positions = torch.from_numpy(self.xyz).to(self.device)
        self._trees = [cKDTree(self.xyz[part], balanced_tree=False, compact_nodes=False) for part in self.parts]

    def farthest(self, stride: int, extra: int = 0) -> list[np.ndarray]:
        """The indices of one point in `stride` of each crop, and of at least one."""
        sizes = [part.stop - part.start for part in self.parts]
        counts = [min(size, max(1, size // stride + extra)) for size in sizes]
        columns = (np.ascontiguousarray(self.xyz[part].T) for part in self.parts)
        return [
            np.sort(farthest_points(own, count)) + part.start
            for own, count, part in zip(columns, counts, self.parts, strict=True)
        ]

    def thinned(self, extra: int = 0) -> Sample:
        chosen = self.farthest(4, extra)
        ends = accumulate(map(len, chosen), initial=0)
        return Sample(self.xyz[np.concatenate(chosen)], [slice(*pair) for pair in pairwise(ends)], self.device)

    def nearest(self, queries: Sample, count: int) -> tuple[Tensor, Tensor]:
        """Distances and indices of each query's nearest points. In a crop of too few, the last one repeats."""
        distances, indices = [], []
        for tree, own, asked in zip(self._trees, self.parts, queries.parts, strict=True):
            ranks = np.minimum(np.arange(count), tree.n - 1)
            found = tree.query(queries.xyz[asked], range(1, ranks[-1] + 2), workers=torch.get_num_threads())
            distances.append(found[0][:, ranks])
            indices.append(found[1][:, ranks] + own.start)
        return torch.from_numpy(np.concatenate(distances)).float().to(self.device), torch.from_numpy(
            np.concatenate(indices)
        ).to(self.device)

    def lift_to(self, finer: Sample) -> Lift:
        """Interpolation from the three nearest points, by inverse distance."""
        distances, indices = self.nearest(finer, 3)
        weights = 1 / (distances + 1e-8)
        return partial(_interpolate, indices, weights / weights.sum(1, keepdim=True))


def _interpolate(indices: Tensor, weights: Tensor, values: Tensor) -> Tensor:
    return embedding_bag(indices, values.float(), per_sample_weights=weights, mode="sum").to(values.dtype)


def take(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, whose gradient is summed quickly and in float32."""
    rows = (values.float() if values.requires_grad else values).index_select(0, index.flatten()).to(values.dtype)
    return rows.view(*index.shape, *values.shape[1:])


@kernel
def farthest_points(columns: np.ndarray, count: int) -> np.ndarray:
    """Exact, from the first point on. Runs of points that a new pick cannot come nearer to are skipped."""
    size = columns.shape[1]
    buckets = -(-size // _BUCKET)
    low, high = np.empty((3, buckets), np.float32), np.empty((3, buckets), np.float32)
    for bucket in range(buckets):
        for axis in range(3):
            run = columns[axis, bucket * _BUCKET : (bucket + 1) * _BUCKET]
            low[axis, bucket], high[axis, bucket] = run.min(), run.max()
    gaps, widest = np.full(size, np.inf, np.float32), np.full(buckets, np.inf, np.float32)
    winners, chosen = np.zeros(buckets, np.int64), np.zeros(count, np.int64)
    for pick in range(1, count):
        x, y, z = columns[0, chosen[pick - 1]], columns[1, chosen[pick - 1]], columns[2, chosen[pick - 1]]
        for bucket in range(buckets):
            dx, dy = max(low[0, bucket] - x, x - high[0, bucket], 0), max(low[1, bucket] - y, y - high[1, bucket], 0)
            if dx * dx + dy * dy < widest[bucket]:
                widest[bucket] = -1
                for i in range(bucket * _BUCKET, min((bucket + 1) * _BUCKET, size)):
                    gaps[i] = min(
                        gaps[i], (columns[0, i] - x) ** 2 + (columns[1, i] - y) ** 2 + (columns[2, i] - z) ** 2
                    )
                    if gaps[i] > widest[bucket]:
                        widest[bucket], winners[bucket] = gaps[i], i
        chosen[pick] = winners[widest.argmax()]
    return chosen
