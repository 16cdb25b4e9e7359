"""Distance to the nearest training features (Sun et al., 2022), in the two finest decoder levels."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from newfound.core.backbone import Backbone, Output
from newfound.core.prototypes import nearest
from newfound.core.samples import FeatureBank, features
from newfound.core.scene import Scene
from newfound.core.settings import Schema
from newfound.detectors.base import Detector

_LEVELS = 2


class NearestFeatures(Detector):
    class Options(Schema):
        neighbours: PositiveInt = 1
        per_class: PositiveInt = 500

    bank: Tensor

    def __init__(self, backbone: Backbone, options: Schema) -> None:
        super().__init__(backbone, options)
        self.register_buffer("bank", torch.zeros(1, sum(backbone.widths[:_LEVELS])))

    def fit(self, bank: FeatureBank) -> None:
        chosen = bank.train.at_most(self.options.per_class)["features"][:, : self.bank.shape[1]]
        self.bank = torch.nn.functional.normalize(chosen)

    def score(self, scene: Scene, output: Output) -> Tensor:
        queries = torch.nn.functional.normalize(features(output, _LEVELS).float())
        return nearest(queries, self.bank, self.options.neighbours)
