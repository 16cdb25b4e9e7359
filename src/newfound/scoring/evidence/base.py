"""What a kind of evidence is."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from newfound.core.samples import FeatureBank

Columns = Mapping[str, Tensor]
"""A row for each patch or element: `logits`, `descriptors`, and where the model has them `details`, `frozen`,
`surroundings`, `spectrum`, `features` and `other`.

If evidence is conditional, `shares` holds the probability of each class."""


@dataclass(frozen=True)
class Setup:
    classes: int
    feature_width: int  # of the decoder's finest level
    chosen: Collection[str]  # the names of all the evidence that has a weight


class Evidence(nn.Module):
    """Gives each row a number that is higher where it is stranger. Its scale does not matter."""

    reads: ClassVar[str]  # the column that it cannot do without. It is left out of a model that has none such
    per_patch: ClassVar[bool] = True  # if not, its rows are elements, which have no descriptors of their own
    is_conditional: ClassVar[bool] = True  # whether it can use `shares`

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup

    def fit(self, bank: FeatureBank) -> None:
        """Fit buffers and parameters, which are then saved with the model."""

    def forward(self, columns: Columns) -> Tensor:
        raise NotImplementedError
