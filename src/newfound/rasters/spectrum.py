"""A pixel's bands as numbers in which every band counts, however alike the bands are."""

from typing import Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

MOST_CHANNELS = 64  # more bands than this are averaged with their neighbours, which also takes out noise
# Above this share of its range a band counts by its logarithm, so that ratios such as NDVI become differences.
_KNEE = 0.1
_SHRINKAGE = 0.03  # of the bands' mean variance. Directions that vary less are mostly noise, and are not enlarged


def grouped(bands: Tensor, channels: int, has_height: bool) -> Tensor:
    """(channels, ...) means of adjacent bands. A height stays by itself."""
    if len(bands) == channels:
        return bands
    optical = len(bands) - has_height
    means = [group.mean(0) for group in bands[:optical].tensor_split(channels - has_height)]
    return torch.stack([*means, *bands[optical:]])


class Whitening(BaseModel):
    """Takes out the bands' correlation, which would let brightness drown every difference of colour."""

    knee: float
    mean: list[float]
    matrix: list[list[float]]

    @classmethod
    def fit(cls, pixels: Tensor) -> Self:
        """To (N, channels) scaled values."""
        values = np.arcsinh(pixels.double().numpy() / _KNEE)
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(values.T, bias=True)))
        gains = (variances + _SHRINKAGE * variances.mean() + 1e-8) ** -0.5
        # Turning back to the bands' own axes makes the result independent of the signs that `eigh` chose.
        matrix = directions * gains @ directions.T
        return cls(knee=_KNEE, mean=values.mean(0).tolist(), matrix=matrix.round(5).tolist())

    def __call__(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, enabled=False):
            return ((pixels / self.knee).asinh() - pixels.new_tensor(self.mean)) @ pixels.new_tensor(self.matrix)
