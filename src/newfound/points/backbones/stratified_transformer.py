"""Stratified Transformer (Lai et al., 2022), in the two sizes that PDF builds on. Lengths are in voxels."""

from itertools import pairwise

import numpy as np
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Lift, Output, dense
from newfound.points.backbones.kpconv import KPConv, ResidualKPConv, activated, influences
from newfound.points.backbones.sampling import Sample, take
from newfound.points.backbones.window_attention import HEAD, Pairs, WindowAttention, find_pairs
from newfound.points.scene import PointScene

_DROP_PATH = 0.3


def _projection(inputs: int, outputs: int, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, outputs, bias=bias))


class Block(nn.Module):
    def __init__(self, width: int, rows: int, drop: float) -> None:
        super().__init__()
        self.norm, self.attention, self.drop = nn.LayerNorm(width), WindowAttention(width, rows), drop
        self.mlp = nn.Sequential(_projection(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, features: Tensor, pairs: Pairs) -> Tensor:
        features = features + self._dropped(self.attention(self.norm(features), pairs))
        return features + self._dropped(self.mlp(features))

    def _dropped(self, branch: Tensor) -> Tensor:
        return branch * nn.functional.dropout(branch.new_ones(len(branch), 1), self.drop, self.training)


class NormedUp(nn.Module):
    def __init__(self, fine: int, coarse: int) -> None:
        super().__init__()
        self.fine, self.coarse = _projection(fine, fine), _projection(coarse, fine)

    def forward(self, fine: Tensor, coarse: Tensor, lift: Lift) -> Tensor:
        return self.fine(fine) + lift(self.coarse(coarse))


class StratifiedTransformer(Backbone):
    """The size used on S3DIS."""

    default_width = 48
    factors: tuple[int, ...] = (1, 2, 4, 8)
    depths: tuple[int, ...] = (2, 2, 6, 2)
    window, rows, sparse_stride = 4.0, 64, 8  # the window is that of the first level, and doubles with each
    learning_rate = 6e-3
    deepest_width = 0  # its U-decoder starts from the deepest level itself

    def __init__(self, inputs: list[int], classes: int, width: int | None = None) -> None:
        super().__init__()
        self.widths = widths = [-(-(width or self.default_width) // HEAD) * HEAD * factor for factor in self.factors]
        self.stem, self.stem_norm = KPConv(inputs[0], widths[0]), activated(widths[0])
        self.residual = None if self.depths[0] else ResidualKPConv(widths[0])
        unused = 0 if self.depths[0] else 3  # the larger size keeps the drop rates of three blocks that it lacks
        drops = iter(np.linspace(0, _DROP_PATH, unused + sum(self.depths))[unused:].tolist())
        self.stages = nn.ModuleList(
            nn.ModuleList(Block(own, self.rows, next(drops)) for _ in range(depth))
            for own, depth in zip(widths, self.depths, strict=True)
        )
        self.downs = nn.ModuleList(_projection(fine, coarse, bias=False) for fine, coarse in pairwise(widths))
        self.ups = nn.ModuleList(map(NormedUp, widths, widths[1:], strict=False))
        self.head = dense(widths[0], widths[0], bias=True)
        self.classifier = nn.Linear(widths[0], classes)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def up_block(self, fine: int, coarse: int) -> nn.Module:
        return NormedUp(fine, coarse)

    def rate_factor(self, name: str) -> float:
        return 0.1 if name.startswith("stages") else 1.0

    def forward(self, scene: PointScene) -> Output:
        samples = [Sample(np.ascontiguousarray(scene.positions), scene.parts, scene.valid.device)]
        around = influences(samples[0])
        features = self.stem_norm(self.stem(scene.inputs[0], *around))
        features = self.residual(features, *around) if self.residual else features
        levels: list[Tensor] = []
        for depth, stage in enumerate(self.stages):
            if depth:
                samples.append(samples[-1].thinned(extra=1))
                features = take(self.downs[depth - 1](features), samples[-2].nearest(samples[-1], 16)[1]).max(1)[0]
            if self.depths[depth]:
                sparse = np.concatenate(samples[-1].farthest(self.sparse_stride, extra=1))
                grids = [
                    find_pairs(samples[-1], sparse, self.window * 2**depth, self.rows, shifted)
                    for shifted in (False, True)
                ]
                for place, block in enumerate(stage.children()):
                    features = block(features, grids[place % 2])
            levels.append(features)
        lifts = [coarse.lift_to(fine) for fine, coarse in pairwise(samples)]
        for depth in reversed(range(len(lifts))):
            levels[depth] = self.ups[depth](levels[depth], levels[depth + 1], lifts[depth])
        hidden = self.head(levels[0])
        return Output(self.classifier(hidden), hidden, levels, levels[-1], lifts)


class LargeStratifiedTransformer(StratifiedTransformer):
    """The size used on ScanNetv2, which has a second KPConv in place of attention at full resolution."""

    factors = (1, 2, 4, 8, 8)
    depths = (0, 3, 9, 3, 3)
    window, rows, sparse_stride = 5.0, 80, 4
