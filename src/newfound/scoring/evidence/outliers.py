"""The log odds of a small network that tells known patches from generated shapes and textures."""

import torch
from torch import Tensor

from newfound.core.compute import mixed_precision
from newfound.core.probe import Standardise, fit_probe, new_probe, pick
from newfound.core.samples import FeatureBank
from newfound.scoring.evidence.base import Columns, Evidence, Setup

# A generated outlier is moved to between 30% and 70% of the way from a known sample to itself. Whole ones are too
# easy to tell, and would leave the boundary far from the known classes.
_NEAREST, _SPAN = 0.3, 0.4


class Outliers(Evidence):
    reads = "descriptors"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.standardise = Standardise()
        self.probe = new_probe(1, 1)  # fitting or loading gives it its size

    def _parts(self, columns: Columns) -> list[Tensor]:
        """A probe that cannot see a patch's surroundings cannot be reassured by them, so details come first."""
        has_details = "details" in self.setup.chosen and "details" in columns
        names = ["details"] if has_details else ["descriptors", "frozen"]
        return [columns[name].float() for name in names if name in columns]

    def _vectors(self, columns: Columns) -> Tensor:
        return self.standardise(torch.cat(self._parts(columns), 1))

    def fit(self, bank: FeatureBank) -> None:
        self.standardise.fit_parts(self._parts(bank.train.columns))
        known, generated = self._vectors(bank.train.columns), self._vectors(bank.outliers.columns)
        labels, outlier = bank.train["labels"], self.setup.classes
        self.probe = new_probe(known.shape[1], outlier + 1)

        def batch() -> tuple[Tensor, Tensor]:
            rows = pick(len(known))
            starts, ends = known[pick(len(known))], generated[pick(len(generated))]
            between = starts.lerp(ends, _NEAREST + _SPAN * torch.rand(len(rows), 1))
            return torch.cat([known[rows], between]), torch.cat([labels[rows], torch.full_like(rows, outlier)])

        fit_probe(self.probe, batch)

    def forward(self, columns: Columns) -> Tensor:
        vectors = self._vectors(columns)
        with mixed_precision(vectors.device):
            logits = self.probe(vectors).T.contiguous().float()
        known = (logits[:-1] * columns["shares"].T).sum(0) if "shares" in columns else logits[:-1].logsumexp(0)
        return logits[-1] - known
