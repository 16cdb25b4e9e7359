"""The log odds of the network's "none of these" output, which only exhaustive labels can train."""

from torch import Tensor

from newfound.scoring.evidence.base import Columns, Evidence


class NoneOfThese(Evidence):
    reads = "other"
    per_patch = False
    is_conditional = False

    def forward(self, columns: Columns) -> Tensor:
        return columns["other"][:, 0] - columns["logits"].T.contiguous().logsumexp(0)
