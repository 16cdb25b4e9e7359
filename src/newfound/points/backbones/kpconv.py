"""Kernel point convolution (Thomas et al., 2019), as the Stratified Transformer's stem uses it."""

from itertools import product

import torch
from torch import Tensor, nn

from newfound.points.backbones.sampling import Sample, take

_RADIUS, _MOST_NEIGHBOURS, _LAYOUT_RADIUS = 2.5, 34, 1.5  # lengths in voxels
# The centre, and the directions of a cube's faces and corners.
_DIRECTIONS = torch.tensor([point for point in product((0.0, -1.0, 1.0), repeat=3) if point.count(0) != 1])
KERNEL_POINTS = _LAYOUT_RADIUS * nn.functional.normalize(_DIRECTIONS)


def influences(sample: Sample) -> tuple[Tensor, Tensor]:
    """Each point's neighbours, and (N, kernel points, neighbours) weights."""
    distances, neighbours = sample.nearest(sample, _MOST_NEIGHBOURS)
    counted = distances <= _RADIUS
    counted[:, 1:] &= neighbours.diff(dim=1) != 0
    used = int(counted.sum(1).max())
    offsets = take(sample.positions, neighbours[:, :used]) - sample.positions[:, None]
    with torch.autocast(sample.device.type, enabled=False):
        apart = torch.cdist(KERNEL_POINTS.to(sample.device), offsets.flatten(0, 1)).view(len(KERNEL_POINTS), -1, used)
    return neighbours[:, :used], ((1 - apart).clamp_min(0) * counted[:, :used]).transpose(0, 1)


def activated(width: int) -> nn.Sequential:
    return nn.Sequential(nn.BatchNorm1d(width, momentum=0.02), nn.LeakyReLU(0.2))


class KPConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weights = nn.Linear(len(KERNEL_POINTS) * inputs, outputs, bias=False)

    def forward(self, features: Tensor, neighbours: Tensor, influence: Tensor) -> Tensor:
        return self.weights((influence @ take(features, neighbours).to(influence.dtype)).flatten(1))


class ResidualKPConv(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = width // 4
        self.before = nn.Sequential(nn.Linear(width, narrow, bias=False), activated(narrow))
        self.convolution = KPConv(narrow, narrow)
        self.after = nn.Sequential(nn.Linear(narrow, width, bias=False), activated(width))

    def forward(self, features: Tensor, neighbours: Tensor, influence: Tensor) -> Tensor:
        return features + self.after(self.convolution(self.before(features), neighbours, influence))
