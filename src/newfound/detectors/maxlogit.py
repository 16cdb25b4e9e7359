"""Maximum logit (Hendrycks et al., 2022): -max z."""

from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.scene import Scene
from newfound.detectors.base import Detector


class MaxLogit(Detector):
    def score(self, scene: Scene, output: Output) -> Tensor:
        return -output.logits.amax(1)
