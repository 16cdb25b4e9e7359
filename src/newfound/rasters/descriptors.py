"""Colour and texture of each 8 x 8 patch, in numbers that no label has shaped."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, pad

PATCH = 8
_MOST_COLOURS = 8
_GRAINS = (8, 4, 2, 1)


def grey_of(image: Tensor) -> Tensor:
    """The mean of the first three bands. Adding them one by one is several times as fast as `mean` is across bands."""
    first, *others = image[:, :3].split(1, dim=1)
    return sum(others, first).div(1 + len(others)).contiguous()


def describe(colour: Tensor, grey: Tensor, valid: Tensor) -> Tensor:
    """(crops, D, rows / 8, columns / 8), from the patches' mean bands. Nodata is left out of every average."""
    is_full, weight = bool(valid.all()), valid[:, None].float()
    filled = avg_pool2d(weight, PATCH)
    colour = colour / filled.clamp_min(1e-3)
    if colour.shape[1] > _MOST_COLOURS:
        colour = torch.stack([group.mean(1) for group in colour.tensor_split(_MOST_COLOURS, dim=1)], 1)
    level = colour[:, :3].mean(1, keepdim=True).clamp_min(0)
    own = [level.sqrt(), (colour[:, 1:] - level) / (level + 0.1)]

    for size in _GRAINS:  # the strength of edges, from single pixels to whole patches
        across, down = grey.diff(dim=3), grey.diff(dim=2)
        if not is_full:
            across, down = across * weight[..., 1:] * weight[..., :-1], down * weight[..., 1:, :] * weight[..., :-1, :]
        across, down = pad(across, (0, 1)), pad(down, (0, 0, 0, 1))
        share = 1 if is_full else avg_pool2d(weight, size).clamp_min(1e-3)
        own.append(((avg_pool2d(torch.addcmul(across.square(), down, down), size) / share).sqrt() + 0.004).log())
        if size == 4:
            direction = avg_pool2d(
                torch.cat([across * across - down * down, 2 * across * down, across * across + down * down], 1), size
            )
        if size > 1 and is_full:
            grey = _halved(grey)
        elif size > 1:
            weight = avg_pool2d(weight, 2)
            grey, weight = avg_pool2d(grey, 2) / weight.clamp_min(1e-3), (weight > 0.4).float()
            grey = grey * weight

    def around(values: Tensor, size: int) -> Tensor:
        return box(values * filled, size) / box(filled, size).clamp_min(1e-3)

    near = torch.cat(own, 1)
    lines = [box(direction, size) for size in (3, 7)]
    alignment = [torch.hypot(line[:, :1], line[:, 1:2]) / (line[:, 2:] + 1e-4) for line in lines]
    return torch.cat([near, around(near, 5), *alignment, own[0] - around(own[0], 9)], 1)


def detail(bands: int, grey: Tensor, valid: Tensor, described: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's own colour from `described`, and its texture: edges, lightest and darkest parts, and skew.

    Edges between single pixels are left out: they tell more of the camera and the compression than of the ground.
    """
    weight = _halved(valid[:, None].float())
    light = (_halved(grey) / weight.clamp_min(1e-3)).clamp_min(0).sqrt()
    lightest = max_pool2d(light * (weight > 0.4), PATCH // 2)
    darkest = 1 - max_pool2d((1 - light) * (weight > 0.4), PATCH // 2)
    skew = (lightest + darkest - 2 * described[:, :1]) / ((lightest - darkest).abs() + 0.03)
    colours = min(bands, _MOST_COLOURS)
    edges = described[:, colours + 1 : colours + len(_GRAINS)]
    return described[:, :colours], torch.cat([edges, lightest, darkest, skew.clamp(-2, 2)], 1)


def _halved(maps: Tensor) -> Tensor:
    """As `avg_pool2d` by 2, which is slow for one channel."""
    rows = maps[:, :, ::2] + maps[:, :, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def box(values: Tensor, size: int) -> Tensor:
    """The mean over a square window, with zeros outside."""
    half = size // 2
    rows, columns = values.shape[2:]
    padded = pad(values, (half, half, half, half))
    down = padded[:, :, :rows].clone()
    for shift in range(1, size):
        down += padded[:, :, shift : shift + rows]
    both = down[..., :columns].clone()
    for shift in range(1, size):
        both += down[..., shift : shift + columns]
    return both.div_(size**2)
