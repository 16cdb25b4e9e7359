"""Distances to the nearest of a bank of vectors."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from newfound.core.probe import Standardise

PROTOTYPES = 64  # of each class
_ROWS = 1024  # at a time, so that their distances stay in the processor's cache


def nearest(queries: Tensor, bank: Tensor, count: int = 1) -> Tensor:
    """The mean distance from each query to its `count` nearest rows of the bank."""
    if count == 1:
        return nearest_of_each(queries, bank, 1)[:, 0]
    return _distances(queries, bank, lambda squares: squares.topk(min(count, len(bank)), largest=False)[0]).mean(1)


def nearest_of_each(queries: Tensor, bank: Tensor, parts: int) -> Tensor:
    """(queries, parts): the distance to the nearest row in each equal part of the bank."""
    return _distances(queries, bank, lambda squares: squares.unflatten(1, (parts, -1)).amin(2))


def _distances(queries: Tensor, bank: Tensor, least: Callable[[Tensor], Tensor]) -> Tensor:
    lengths, doubled = bank.square().sum(1), -2 * bank.T.contiguous()
    found = [least(torch.addmm(lengths, rows, doubled)) for rows in queries.split(_ROWS)]
    return (torch.cat(found) + queries.square().sum(1, keepdim=True)).clamp_min(0).sqrt()


class Prototypes(nn.Module):
    """The log distance to the nearest of some typical known vectors."""

    centres: Tensor

    def __init__(self, count: int = PROTOTYPES) -> None:
        super().__init__()
        self.count = count
        self.standardise = Standardise()
        self.register_buffer("centres", torch.zeros(0))

    def fit(self, vectors: Tensor, labels: Tensor, classes: int | None = None) -> Tensor:
        """Each of the `classes`, or of the labels present, gets as many. One without samples draws on them all."""
        from sklearn.cluster import KMeans

        vectors, centres = self.standardise.fit(vectors), []
        for label in labels.unique() if classes is None else range(classes):
            own = (vectors[labels == label] if label in labels else vectors).unique(dim=0).numpy()
            found = KMeans(min(self.count, len(own)), max_iter=20, random_state=0).fit(own).cluster_centers_
            centres.append(torch.from_numpy(found)[torch.arange(self.count) % len(found)])
        self.centres = torch.cat(centres)
        return vectors

    def originals(self) -> Tensor:
        """The prototypes, in the units of the vectors that they were fitted to."""
        return self.centres / self.standardise.gain + self.standardise.mean

    def forward(self, standardised: Tensor, shares: Tensor | None = None) -> Tensor:
        """With (vectors, classes) `shares`, the log distances to each class's nearest are averaged by them."""
        if shares is None:
            return (nearest(standardised, self.centres) + 1e-3).log()
        return ((nearest_of_each(standardised, self.centres, shares.shape[1]) + 1e-3).log() * shares).sum(1)
