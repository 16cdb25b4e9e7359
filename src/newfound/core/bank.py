"""Distances to the nearest of a bank of vectors."""

import torch
from torch import Tensor, nn

from newfound.core.probe import Standardise

_PROTOTYPES = 64  # of each class
_ROWS = 1024  # at a time, so that their distances stay in the processor's cache


def nearest(queries: Tensor, bank: Tensor, count: int = 1) -> Tensor:
    """The mean distance from each query to its `count` nearest rows of the bank."""
    lengths, doubled = bank.square().sum(1), -2 * bank.T.contiguous()
    found = []
    for rows in queries.split(_ROWS):
        partial = torch.addmm(lengths, rows, doubled)
        found.append(
            partial.amin(1, keepdim=True) if count == 1 else partial.topk(min(count, len(bank)), largest=False)[0]
        )
    return (torch.cat(found) + queries.square().sum(1, keepdim=True)).clamp_min(0).sqrt().mean(1)


class Prototypes(nn.Module):
    """The log distance to the nearest of some typical known vectors."""

    centres: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.standardise = Standardise()
        self.register_buffer("centres", torch.zeros(0))

    def fit(self, vectors: Tensor, labels: Tensor) -> Tensor:
        from sklearn.cluster import KMeans

        vectors, centres = self.standardise.fit(vectors), []
        for label in labels.unique():
            own = vectors[labels == label].unique(dim=0).numpy()
            centres.append(
                torch.from_numpy(
                    KMeans(min(_PROTOTYPES, len(own)), max_iter=20, random_state=0).fit(own).cluster_centers_
                )
            )
        self.centres = torch.cat(centres)
        return vectors

    def originals(self) -> Tensor:
        """The prototypes, in the units of the vectors that they were fitted to."""
        return self.centres / self.standardise.gain + self.standardise.mean

    def forward(self, standardised: Tensor) -> Tensor:
        return (nearest(standardised, self.centres) + 1e-3).log()
