"""OpenMax (Bendale and Boult, 2016), as OpenFCN applies it to each element.

Each logit gives up a share to an unknown logit, by how extreme its distance from the class's mean logits is
under a Weibull fit. The score is the unknown logit's softmax probability, as log odds.
"""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from newfound.core.backbone import Backbone, Output
from newfound.core.samples import FeatureBank
from newfound.core.scene import Scene
from newfound.core.settings import Schema
from newfound.detectors.base import Detector


def distances(logits: Tensor, means: Tensor) -> Tensor:
    normalise = torch.nn.functional.normalize
    return torch.cdist(logits, means) / 200 + 1 - normalise(logits) @ normalise(means).T


class OpenMax(Detector):
    class Options(Schema):
        tail: PositiveInt = 100  # of at most 2,000 samples

    means: Tensor
    weibull: Tensor  # rows of shape, location and scale

    def __init__(self, backbone: Backbone, options: Schema) -> None:
        super().__init__(backbone, options)
        self.register_buffer("means", torch.zeros(self.classes, self.classes))
        self.register_buffer("weibull", torch.ones(3, self.classes))

    def fit(self, bank: FeatureBank) -> None:
        from scipy.stats import weibull_min

        for label, samples in enumerate(bank.train.correct(self.classes)):
            if len(samples):
                self.means[label] = samples["logits"].mean(0)
                tail = (
                    distances(samples["logits"], self.means)[:, label].sort()[0][-self.options.tail :].double().numpy()
                )
                if np.ptp(tail) > 0:
                    start = tail[0] - np.ptp(tail) / len(tail)
                    self.weibull[:, label] = torch.tensor(weibull_min.fit(tail, floc=start))

    def score(self, scene: Scene, output: Output) -> Tensor:
        logits, (shape, location, scale) = output.logits, self.weibull
        extreme = 1 - (-(((distances(logits, self.means) - location).clamp_min(0) / scale) ** shape)).exp()
        ranks = logits.argsort(1, descending=True).argsort(1)
        given = logits * extreme * (self.classes - ranks) / self.classes
        return given.sum(1) - (logits - given).logsumexp(1)
