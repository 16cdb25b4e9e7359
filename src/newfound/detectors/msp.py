"""Maximum softmax probability (Hendrycks and Gimpel, 2017): -log max softmax(z)."""

import torch
from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.scene import Scene
from newfound.detectors.base import Detector


class MaxSoftmax(Detector):
    def score(self, scene: Scene, output: Output) -> Tensor:
        # As log(1 + the rest), so that confident elements keep their order instead of all rounding to zero.
        top, place = output.logits.max(1, keepdim=True)
        return (output.logits - top).scatter(1, place, -torch.inf).exp().sum(1).log1p()
