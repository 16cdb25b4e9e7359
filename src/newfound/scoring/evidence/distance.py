"""What the evidence that is a distance has in common."""

from torch import Tensor

from newfound.core.prototypes import PROTOTYPES, Prototypes
from newfound.core.samples import FeatureBank
from newfound.scoring.evidence.base import Columns, Evidence, Setup


class Distance(Evidence):
    """The log distance, in one column, to the nearest typical known patch; if conditional, of the predicted class."""

    per_class = PROTOTYPES

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.prototypes = Prototypes(self.per_class)

    def vectors(self, columns: Columns) -> Tensor:
        return columns[self.reads].float()

    def fit(self, bank: FeatureBank) -> None:
        self.prototypes.fit(self.vectors(bank.train.columns), bank.train["labels"], self.setup.classes)

    def forward(self, columns: Columns) -> Tensor:
        return self.prototypes(self.prototypes.standardise(self.vectors(columns)), columns.get("shares"))
