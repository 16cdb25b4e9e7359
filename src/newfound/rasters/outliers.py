"""Synthetic outliers: random textures and shapes in random colours, resembling no class in particular."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate


def paint(rng: np.random.Generator, bands: int, size: int) -> Tensor:
    """(bands, size, size) of clouded colour, half of the time with boxes and bars strewn over it."""
    image = _colour(rng, bands).expand(bands, size, size)
    if rng.random() < 0.5:
        palette = [_colour(rng, bands) for _ in range(rng.integers(2, 8))]
        width, stretch = np.exp(rng.uniform(1.3, 4)), np.exp(rng.uniform(0, 3.5) * (rng.random() < 0.5))
        y, x = torch.meshgrid(torch.arange(size), torch.arange(size), indexing="ij")
        for _ in range(int(min(120, rng.uniform(0.2, 1.5) * size**2 / width**2 / stretch + 2))):
            (row, column), angle, half = (
                rng.uniform(0, size, 2),
                rng.uniform(0, np.pi),
                width * rng.lognormal(-0.7, 0.4),
            )
            along = (x - column) * np.cos(angle) + (y - row) * np.sin(angle)
            across = (y - row) * np.cos(angle) - (x - column) * np.sin(angle)
            colour = palette[rng.integers(len(palette))] * rng.lognormal(0, 0.1)
            image = torch.where((along.abs() < half * stretch) & (across.abs() < half), colour, image)
        image = 0.3 * image + 0.7 * avg_pool2d(image, 3, 1, 1, count_include_pad=False)
    slope, clouds = rng.uniform(-0.3, 1), torch.zeros(bands, size, size)
    for grain in (1, 2, 4, 8, 16, 32):
        shape = size // grain, size // grain
        noise = torch.from_numpy(rng.standard_normal(shape) + 0.15 * rng.standard_normal((1, bands, *shape))).float()
        clouds += interpolate(noise, size, mode="bilinear")[0] * grain**slope
    return (image + clouds / clouds.std() * np.exp(rng.uniform(-6, -1.7))).clamp(0, 1)


def _colour(rng: np.random.Generator, bands: int) -> Tensor:
    tint = rng.lognormal(0, rng.choice([0.05, 0.15, 0.4]), (bands, 1, 1))
    return torch.from_numpy(rng.random() ** 1.3 * tint).float().clamp(0, 1)
