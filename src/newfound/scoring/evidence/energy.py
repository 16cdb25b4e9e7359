"""Energy (Liu et al., 2020): -logsumexp(z). The logits are small where no known class fits well."""

from torch import Tensor

from newfound.scoring.evidence.base import Columns, Evidence


class Energy(Evidence):
    reads = "logits"
    per_patch = False
    is_conditional = False

    def forward(self, columns: Columns) -> Tensor:
        return -columns["logits"].T.contiguous().logsumexp(0)
