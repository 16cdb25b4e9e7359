"""REAL (Cen et al., 2022): redundant outputs learn "unknown" from rescaled objects, and to be every runner-up.

With u their maximum, the score is u's softmax probability among [z, u], as log odds.
"""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.classes import OTHER, UNLABELLED
from newfound.core.losses import cross_entropy, one_hot
from newfound.core.scene import Scene
from newfound.detectors.base import Detector, Tuning


def runner_up_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """On known elements, with the true logit taken out, the last column should win."""
    without = logits.masked_fill(one_hot(labels, logits.shape[1]).T > 0, -1e4)
    return cross_entropy(without, torch.where(labels >= 0, logits.shape[1] - 1, UNLABELLED))


class Real(Detector):
    class Options(Tuning):
        outputs: PositiveInt = 3
        weight: NonNegativeFloat = 0.1

    tuning_share = 0.2
    rescales_objects = True

    def __init__(self, backbone: Backbone, options: Real.Options) -> None:
        super().__init__(backbone, options)
        self.redundant = nn.Linear(backbone.classifier.in_features, options.outputs)

    def with_unknown(self, output: Output) -> Tensor:
        return torch.cat([output.logits, self.redundant(output.hidden.float()).amax(1, keepdim=True)], 1)

    def loss(self, scene: Scene, output: Output) -> Tensor:
        logits, labels = self.with_unknown(output), scene.labels
        synthesis = cross_entropy(logits, labels.where(labels != OTHER, self.classes))
        return synthesis + self.options.weight * runner_up_loss(logits, labels)

    def score(self, scene: Scene, output: Output) -> Tensor:
        return self.with_unknown(output)[:, -1] - output.logits.logsumexp(1)
