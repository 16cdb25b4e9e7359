"""Point Transformer v1 (Zhao et al., 2021), in the Seg50 variant that PDF builds on."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output, Up, dense
from newfound.points.backbones.sampling import Sample, take
from newfound.points.scene import PointScene

_NEIGHBOURS = (8, 16, 16, 16, 16)
_DEPTHS = (1, 2, 3, 5, 2)
_SHARED = 8  # channels that share an attention weight
_AT_ONCE = 1 << 19
_UNIT = 0.04  # offsets are scaled as if every voxel were S3DIS's, so that the initial weights suit them


def _normed(width: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(inplace=True))


class VectorAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.position = nn.Sequential(dense(3, 3, bias=True), nn.Linear(3, width))
        narrow = width // _SHARED
        self.weigh = nn.Sequential(_normed(width), dense(width, narrow, bias=True), nn.Linear(narrow, narrow))

    def forward(self, features: Tensor, neighbours: Tensor, offsets: Tensor) -> Tensor:
        """`offsets` are those of the (N, k) neighbours, flattened to (N * k, 3)."""
        queries, keys, values = self.query(features), self.key(features), self.value(features)
        # Without batch statistics to gather, a few points at a time keep the work in the processor's cache.
        whole = self.training or features.device.type != "cpu"
        size, k = len(features) if whole else _AT_ONCE // neighbours.shape[1] // features.shape[1], neighbours.shape[1]
        results = []
        for query, around, offset in zip(
            queries.split(size), neighbours.split(size), offsets.split(size * k), strict=True
        ):
            encoded = self.position(offset).view(len(query), k, -1)
            relation = take(keys, around) - query[:, None] + encoded
            weights = self.weigh(relation.flatten(0, 1)).view(len(query), k, 1, -1).softmax(1)
            shared = (take(values, around) + encoded).view(len(query), k, _SHARED, -1)
            results.append((shared * weights.to(shared.dtype)).sum(1).flatten(1))
        return torch.cat(results)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before, self.attention = dense(width, width), VectorAttention(width)
        self.after = nn.Sequential(_normed(width), nn.Linear(width, width, bias=False), nn.BatchNorm1d(width))

    def forward(self, features: Tensor, neighbours: Tensor, offsets: Tensor) -> Tensor:
        return (features + self.after(self.attention(self.before(features), neighbours, offsets))).relu_()


class PointTransformer(Backbone):
    def __init__(self, inputs: list[int], classes: int, width: int | None = None) -> None:
        super().__init__()
        self.widths = widths = [-(-(width or self.default_width) // _SHARED) * _SHARED << level for level in range(5)]
        self.deepest_width = widths[-1]
        self.entries = nn.ModuleList(
            map(dense, [inputs[0], *(3 + finer for finer in widths[:-1])], widths, strict=False)
        )
        self.encoder = nn.ModuleList(
            nn.ModuleList(Block(own) for _ in range(depth)) for own, depth in zip(widths, _DEPTHS, strict=True)
        )
        self.summary = nn.Sequential(nn.Linear(widths[-1], widths[-1]), nn.ReLU())
        self.with_summary = dense(2 * widths[-1], widths[-1], bias=True)
        self.ups = nn.ModuleList(map(Up, widths, widths[1:], strict=False))
        self.decoder = nn.ModuleList(map(Block, widths))
        self.head = dense(widths[0], widths[0], bias=True)
        self.classifier = nn.Linear(widths[0], classes)

    def forward(self, scene: PointScene) -> Output:
        samples = [Sample(np.ascontiguousarray(scene.positions), scene.parts, scene.valid.device)]
        levels, graphs = [scene.inputs[0]], []
        for depth, (entry, stage) in enumerate(zip(self.entries, self.encoder, strict=True)):
            if depth == 0:
                features = entry(levels.pop())
            else:
                samples.append(samples[-1].thinned())
                members, offsets = _around(samples[-2], samples[-1], _NEIGHBOURS[depth])
                grouped = take(levels[-1], members.flatten())
                features = entry(torch.cat([offsets.to(grouped.dtype), grouped], 1)).view(*members.shape, -1).max(1)[0]
            graphs.append(_around(samples[-1], samples[-1], _NEIGHBOURS[depth]))
            for block in stage.children():
                features = block(features, *graphs[-1])
            levels.append(features)

        deepest = levels[-1]
        means = [self.summary(deepest[part].mean(0)).expand(part.stop - part.start, -1) for part in samples[-1].parts]
        levels[-1] = self.decoder[-1](self.with_summary(torch.cat([deepest, torch.cat(means)], 1)), *graphs[-1])
        lifts = [coarse.lift_to(fine) for fine, coarse in pairwise(samples)]
        for depth in reversed(range(len(lifts))):
            levels[depth] = self.decoder[depth](
                self.ups[depth](levels[depth], levels[depth + 1], lifts[depth]), *graphs[depth]
            )
        hidden = self.head(levels[0])
        return Output(self.classifier(hidden), hidden, levels, deepest, lifts)


def _around(points: Sample, centres: Sample, count: int) -> tuple[Tensor, Tensor]:
    neighbours = points.nearest(centres, count)[1]
    return neighbours, (take(points.positions, neighbours) - centres.positions[:, None]).flatten(0, 1) * _UNIT
