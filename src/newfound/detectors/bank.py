"""Distances to the nearest of a bank of vectors."""

import torch
from torch import Tensor

_ROWS = 1024  # at a time, so that their distances stay in the processor's cache


def nearest(queries: Tensor, bank: Tensor, count: int = 1) -> Tensor:
    """The mean distance from each query to its `count` nearest rows of the bank."""
    lengths, doubled = bank.square().sum(1), -2 * bank.T.contiguous()
    found = []
    for rows in queries.split(_ROWS):
        partial = torch.addmm(lengths, rows, doubled)
        found.append(
            partial.amin(1, keepdim=True)
            if count == 1
            else partial.topk(min(count, len(bank)), largest=False)[0]
        )
    return (torch.cat(found) + queries.square().sum(1, keepdim=True)).clamp_min(0).sqrt().mean(1)
