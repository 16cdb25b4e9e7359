"""The maximum and the mean over lists of rows: all that the voxel network asks of a neighbourhood."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from newfound.core.kernels import kernel
from newfound.points.voxels import NEIGHBOURS


def gather_mean(values: Tensor, neighbours: Tensor) -> Tensor:
    """Of float32 values, without a gradient."""
    if values.device.type != "cpu":
        return embedding_bag(neighbours, values, mode="mean")
    return torch.from_numpy(_mean(values.detach().T.contiguous().numpy(), neighbours.numpy())).T


def gather_max(values: Tensor, index: Tensor, starts: Tensor | None = None) -> Tensor:
    """Row i is the maximum of `values[index[starts[i]:starts[i + 1]]]`, or of `values[index[i]]`.

    The values must not be negative, and no list empty.
    """
    if starts is None:
        starts = torch.arange(0, index.numel() + 1, index.shape[1], dtype=index.dtype, device=index.device)
    if values.device.type != "cpu":
        return embedding_bag(index.view(-1), values.float(), starts[:-1], mode="max").to(values.dtype)
    return _GatherMax.apply(values.contiguous(), index.view(-1).numpy(), starts.numpy())


def _bits(values: Tensor) -> np.ndarray:
    """Floats that are not negative sort as their bits do, which lets one loop serve bfloat16 too."""
    return values.detach().view(torch.int16 if values.element_size() == 2 else torch.int32).numpy()


class _GatherMax(torch.autograd.Function):
    """Ten times as fast on a CPU as `embedding_bag`, whose maximum is not vectorised."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, index: np.ndarray, starts: np.ndarray) -> Tensor:
        result = values.new_empty((len(starts) - 1, values.shape[1]))
        _maximum(_bits(values), index, starts, _bits(result))
        ctx.save_for_backward(values, result)
        ctx.lists = index, starts
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        values, result = ctx.saved_tensors
        total, (index, starts) = torch.zeros(values.shape), ctx.lists
        _route(_bits(values), index, starts, _bits(result), gradients[0].float().contiguous().numpy(), total.numpy())
        return total.to(values.dtype), None, None


@kernel
def _mean(columns: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    result, share = np.empty_like(columns), np.float32(1 / neighbours.shape[1])
    for c in range(len(columns)):
        column = columns[c]
        for i in range(len(neighbours)):
            total = np.float32(0)
            for k in range(NEIGHBOURS):  # a constant, so that the loop is unrolled
                total += column[np.uint32(neighbours[i, k])]
            result[c, i] = total * share
    return result


@kernel
def _maximum(values: np.ndarray, index: np.ndarray, starts: np.ndarray, result: np.ndarray) -> None:
    for i in range(len(result)):
        row = result[i]
        row[:] = 0
        for k in range(starts[i], starts[i + 1]):
            other = values[index[k]]
            for c in range(len(row)):
                row[c] = max(row[c], other[c])


@kernel
def _route(
    values: np.ndarray, index: np.ndarray, starts: np.ndarray, result: np.ndarray, given: np.ndarray, total: np.ndarray
) -> None:
    """Pass each gradient to the first row that held the maximum."""
    left = np.empty(values.shape[1], np.float32)
    for i in range(len(result)):
        row = result[i]
        for c in range(len(row)):
            left[c] = given[i, c]
        for k in range(starts[i], starts[i + 1]):
            other, target = values[index[k]], total[index[k]]
            for c in range(len(row)):
                share = left[c] * np.float32(other[c] == row[c])
                target[c] += share
                left[c] -= share
