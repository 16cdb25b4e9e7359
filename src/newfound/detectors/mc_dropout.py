"""MC-Dropout (Gal and Ghahramani, 2016), before the classifier only, as in REAL's comparison.

The class comes from the mean softmax of several passes. The score is their variance, averaged over classes.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.losses import cross_entropy
from newfound.core.scene import Scene
from newfound.detectors.base import Detector, Tuning


class McDropout(Detector):
    class Options(Tuning):
        rate: Annotated[float, Field(gt=0, lt=1)] = 0.5
        passes: Annotated[int, Field(ge=2)] = 5

    tuning_share = 0.2

    def __init__(self, backbone: Backbone, options: Tuning) -> None:
        super().__init__(backbone, options)
        self.classifier = (backbone.classifier,)  # in a tuple, so that it is not saved twice

    def passes(self, output: Output) -> Tensor:
        """(passes, N, classes) probabilities. The draws are seeded, so that predictions repeat."""
        hidden, rate = output.hidden.float(), self.options.rate
        generator = torch.Generator(hidden.device).manual_seed(0)
        kept = (
            torch.rand(hidden.shape, generator=generator, device=hidden.device) >= rate
            for _ in range(self.options.passes)
        )
        return torch.stack([self.classifier[0](hidden * mask / (1 - rate)).softmax(1) for mask in kept])

    def logits(self, output: Output) -> Tensor:
        if self.training:
            return self.classifier[0](nn.functional.dropout(output.hidden.float(), self.options.rate))
        return self.passes(output).mean(0).clamp_min(1e-30).log()

    def loss(self, scene: Scene, output: Output) -> Tensor:
        return cross_entropy(output.logits, scene.labels)

    def score(self, scene: Scene, output: Output) -> Tensor:
        return self.passes(output).var(0).mean(1)
