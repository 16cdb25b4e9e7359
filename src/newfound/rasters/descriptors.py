"""Colour and texture of each 8 x 8 patch, in numbers that no label has shaped."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

PATCH = 8
_MOST_COLOURS = 8
_GRAINS = (8, 4, 2, 1)


def describe(image: Tensor, valid: Tensor) -> Tensor:
    """(crops, D, rows / 8, columns / 8). Nodata is left out of every average."""
    weight = valid[:, None].float()
    filled = avg_pool2d(weight, PATCH)
    colour = avg_pool2d(image, PATCH) / filled.clamp_min(1e-3)
    if colour.shape[1] > _MOST_COLOURS:
        colour = torch.stack([group.mean(1) for group in colour.tensor_split(_MOST_COLOURS, dim=1)], 1)
    level = colour[:, :3].mean(1, keepdim=True).clamp_min(0)
    own = [level.sqrt(), (colour[:, 1:] - level) / (level + 0.1)]

    grey = image[:, :3].mean(1, keepdim=True).contiguous()
    for size in _GRAINS:  # the strength of edges, from single pixels to whole patches
        across = pad(grey.diff(dim=3) * (weight[..., 1:] * weight[..., :-1]), (0, 1))
        down = pad(grey.diff(dim=2) * (weight[..., 1:, :] * weight[..., :-1, :]), (0, 0, 0, 1))
        share = avg_pool2d(weight, size).clamp_min(1e-3)
        own.append(((avg_pool2d(torch.addcmul(across.square(), down, down), size) / share).sqrt() + 0.004).log())
        if size == 4:
            direction = avg_pool2d(
                torch.cat([across * across - down * down, 2 * across * down, across * across + down * down], 1), size
            )
        if size > 1:
            weight = avg_pool2d(weight, 2)
            grey, weight = avg_pool2d(grey, 2) / weight.clamp_min(1e-3), (weight > 0.4).float()
            grey = grey * weight

    def around(values: Tensor, size: int) -> Tensor:
        return box(values * filled, size) / box(filled, size).clamp_min(1e-3)

    near = torch.cat(own, 1)
    lines = [box(direction, size) for size in (3, 7)]
    alignment = [torch.hypot(line[:, :1], line[:, 1:2]) / (line[:, 2:] + 1e-4) for line in lines]
    return torch.cat([near, around(near, 5), *alignment, own[0] - around(own[0], 9)], 1)


def detail(image: Tensor, valid: Tensor, described: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's own colour from `described`, and its texture: edges, lightest and darkest parts, and skew.

    Edges between single pixels are left out: they tell more of the camera and the compression than of the ground.
    """
    weight = avg_pool2d(valid[:, None].float(), 2)
    light = (avg_pool2d(image[:, :3].mean(1, keepdim=True), 2) / weight.clamp_min(1e-3)).clamp_min(0).sqrt()
    lightest = max_pool2d(light * (weight > 0.4), PATCH // 2)
    darkest = 1 - max_pool2d((1 - light) * (weight > 0.4), PATCH // 2)
    skew = (lightest + darkest - 2 * described[:, :1]) / ((lightest - darkest).abs() + 0.03)
    colours = min(image.shape[1], _MOST_COLOURS)
    edges = described[:, colours + 1 : colours + len(_GRAINS)]
    return described[:, :colours], torch.cat([edges, lightest, darkest, skew.clamp(-2, 2)], 1)


def box(values: Tensor, size: int) -> Tensor:
    """The mean over a square window, with zeros outside."""
    half = size // 2
    rows, columns = values.shape[2:]
    padded = pad(values, (half, half, half, half))
    down = sum((padded[:, :, shift : shift + rows] for shift in range(1, size)), padded[:, :, :rows])
    return sum((down[..., shift : shift + columns] for shift in range(1, size)), down[..., :columns]) / size**2
