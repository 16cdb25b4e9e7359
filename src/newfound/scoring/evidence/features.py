"""Distance in the decoder's last features. It finds what the network cannot place, and misses what is plain."""

from torch import Tensor

from newfound.scoring.evidence.base import Columns
from newfound.scoring.evidence.distance import Distance


class LearnedFeatures(Distance):
    reads = "features"

    def vectors(self, columns: Columns) -> Tensor:
        return columns["features"][:, : self.setup.feature_width].float()  # the bank holds coarser levels too
