"""Stratified attention: all the points of a small cube, and sparse points of one twice its size."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from newfound.points.backbones.sampling import Sample, take

HEAD = 16  # channels
_PAIRS_AT_ONCE = 1 << 17


@dataclass
class Pairs:
    """Every query with each of its keys, sorted by query."""

    queries: Tensor
    keys: Tensor
    rows: Tensor  # (pairs, 3): for each axis, its row in the three axes' tables laid end to end
    cuts: list[tuple[slice, slice]]  # runs of queries, with their pairs


def _cubes(sample: Sample, side: float, shifted: bool) -> np.ndarray:
    found = np.empty(len(sample.xyz), np.int64)
    for number, part in enumerate(sample.parts):
        x, y, z = np.floor((sample.xyz[part] - sample.xyz[part].min(axis=0)) / side + shifted / 2).astype(np.int64).T
        found[part] = number << 52 | x << 40 | y << 28 | z.clip(max=2**28 - 1)
    return found


def _sharing(cubes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """(2, pairs): each point with each of the `keys` in its own cube."""
    keys = keys[np.argsort(cubes[keys], kind="stable")]
    first, end = (np.searchsorted(cubes[keys], cubes, side) for side in ("left", "right"))
    queries = np.repeat(np.arange(len(cubes)), end - first)
    return np.stack([queries, keys[np.arange(len(queries)) + (end - np.cumsum(end - first))[queries]]])


def find_pairs(sample: Sample, sparse: np.ndarray, window: float, rows: int, shifted: bool) -> Pairs:
    small = _cubes(sample, window, shifted)
    far = _sharing(_cubes(sample, 2 * window, shifted), sparse)
    pairs = np.hstack([_sharing(small, np.arange(len(small))), far[:, small[far[0]] != small[far[1]]]])
    pairs = pairs[:, np.argsort(pairs[0], kind="stable")]
    firsts = [*np.unique(pairs[0, ::_PAIRS_AT_ONCE]).tolist(), len(small)]
    starts = np.searchsorted(pairs[0], firsts).tolist()
    queries, keys = torch.from_numpy(np.ascontiguousarray(pairs)).to(sample.device)
    offsets = take(sample.positions, queries) - take(sample.positions, keys)
    places = ((offsets + (2 * window - 1e-4)) * (rows / 4 / window)).long().clamp_(0, rows - 1)
    cuts = [(slice(*firsts[k : k + 2]), slice(*starts[k : k + 2])) for k in range(len(firsts) - 1)]
    return Pairs(queries, keys, places + rows * torch.arange(3, device=sample.device), cuts)


class WindowAttention(nn.Module):
    """A table's products with a point do not depend on the pair, so they are made once and then looked up."""

    def __init__(self, width: int, rows: int) -> None:
        super().__init__()
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.tables = nn.Parameter(nn.init.trunc_normal_(torch.empty(3, 3 * rows, width // HEAD, HEAD), std=0.02))

    def forward(self, features: Tensor, pairs: Pairs) -> Tensor:
        query, key, value = self.qkv(features).float().view(len(features), 3, -1, HEAD).unbind(1)
        query, rows, heads = query * HEAD**-0.5, self.tables.shape[1], self.tables.shape[2]
        by_query, by_key = (
            torch.einsum("nhc,rhc->nrh", points, table).reshape(-1, heads)
            for points, table in zip((query, key), self.tables, strict=False)
        )
        results = []
        for own, span in pairs.cuts:
            i, j, places = pairs.queries[span], pairs.keys[span], pairs.rows[span]
            local, count = i - own.start, own.stop - own.start
            logits = (take(query, i) * take(key, j)).sum(2)
            logits = logits + (
                take(by_query, i[:, None] * rows + places) + take(by_key, j[:, None] * rows + places)
            ).sum(1)
            with torch.no_grad():
                tops = logits.new_zeros(count, heads).scatter_reduce_(
                    0, local[:, None].expand_as(logits), logits, "amax", include_self=False
                )
            weights = (logits - take(tops, local)).exp()
            weights = weights / take(weights.new_zeros(count, heads).index_add_(0, local, weights), local)
            mixed = value.new_zeros(count, heads, HEAD).index_add_(0, local, weights[..., None] * take(value, j))
            per_row = weights.new_zeros(count * rows, heads).index_add_(
                0, (local[:, None] * rows + places).flatten(), weights.repeat_interleave(3, 0)
            )
            results.append(mixed + torch.einsum("nrh,rhc->nhc", per_row.view(count, rows, heads), self.tables[2]))
        return self.projection(torch.cat(results).flatten(1))
