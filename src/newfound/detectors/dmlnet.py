"""DMLNet (Cen et al., 2021): the output f is pulled to a fixed prototype m for each class.

Logits are -|f - m|^2. Unknowns stay near the centre, so the score is the sum of the logits.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.losses import cross_entropy, one_hot
from newfound.core.scene import Scene
from newfound.detectors.base import Detector, Tuning


def squared_distances(vectors: Tensor, prototypes: Tensor) -> Tensor:
    return vectors.square().sum(1, keepdim=True) - 2 * vectors @ prototypes.T + prototypes.square().sum(1)


def prototype_loss(logits: Tensor, labels: Tensor, pull: float) -> Tensor:
    """Cross-entropy, plus the mean squared distance to the true prototype."""
    own = one_hot(labels, logits.shape[1])
    return cross_entropy(logits, labels) - pull * (logits.T * own).sum() / own.sum().clamp_min(1)


class DmlNet(Detector):
    class Options(Tuning):
        magnitude: PositiveFloat = 3.0
        pull: NonNegativeFloat = 0.01

    tuning_share = 0.2

    def logits(self, output: Output) -> Tensor:
        prototypes = self.options.magnitude * torch.eye(self.classes, device=output.logits.device)
        return -squared_distances(output.logits.float(), prototypes)

    def loss(self, scene: Scene, output: Output) -> Tensor:
        return prototype_loss(output.logits, scene.labels, self.options.pull)

    def score(self, scene: Scene, output: Output) -> Tensor:
        return output.logits.sum(1)
