"""The default point backbone: a U-shaped net on the voxel pyramid, of linear maps and neighbour maxima."""

from functools import partial

import torch
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output, Up, dense
from newfound.points.gather import gather_max
from newfound.points.scene import PointScene

_WIDTH_FACTORS = (1, 2, 3, 4)
_DEPTHS = (1, 1, 2, 2)


def _linear(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs))


class Block(nn.Module):
    """Adds how far the strongest neighbour exceeds each voxel, after DeLA (Chen et al., 2023)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before = dense(width, width)
        self.after = _linear(width, width)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        own = self.before(features)
        return self.after(gather_max(own, neighbours) - own).add_(features).relu_()


class VoxelNet(Backbone):
    learning_rate = 1e-2
    optimiser = "muon"

    def __init__(self, inputs: list[int], classes: int, width: int | None = None) -> None:
        super().__init__()
        self.widths = widths = [(width or self.default_width) * factor for factor in _WIDTH_FACTORS]
        self.deepest_width = widths[-1]
        self.entries = nn.ModuleList(
            dense(finer + given, own) for finer, given, own in zip([0, *widths], inputs, widths, strict=False)
        )
        self.stages = nn.ModuleList(
            nn.ModuleList(Block(own) for _ in range(depth)) for own, depth in zip(widths, _DEPTHS, strict=True)
        )
        self.ups = nn.ModuleList(Up(fine, coarse) for fine, coarse in zip(widths, widths[1:], strict=False))
        self.head = dense(widths[0], widths[0])
        self.classifier = nn.Linear(widths[0], classes)

    def forward(self, scene: PointScene) -> Output:
        levels: list[Tensor] = []
        for depth, (entry, stage) in enumerate(zip(self.entries, self.stages, strict=True)):
            features = scene.inputs[depth]
            if levels:
                pooled = gather_max(levels[-1], *scene.children[depth - 1])
                features = torch.cat([pooled, features.to(pooled.dtype)], dim=1)
            features = entry(features)
            for block in stage.children():
                features = block(features, scene.links[depth])
            levels.append(features)
        lifts = [partial(_from_parent, parent) for parent in scene.parents]
        for depth in reversed(range(len(self.ups))):
            levels[depth] = self.ups[depth](levels[depth], levels[depth + 1], lifts[depth])
        hidden = self.head(levels[0])
        return Output(self.classifier(hidden), hidden, levels, levels[-1], lifts)


def _from_parent(parent: Tensor, values: Tensor) -> Tensor:
    if values.requires_grad:  # summing gradients in bfloat16 is slow and coarse
        return values.float().index_select(0, parent.long()).to(values.dtype)
    return values.index_select(0, parent)
