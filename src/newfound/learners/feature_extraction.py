"""Feature extraction: fine-tuning in which only the new classes' outputs move."""

import torch
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.losses import cross_entropy
from newfound.core.scene import Scene
from newfound.learners.base import Learner


class FeatureExtraction(Learner):
    def trained(self, backbone: Backbone) -> nn.Module:
        return backbone.classifier

    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        old, new = student.logits[:, : self.old], student.logits[:, self.old :]
        return cross_entropy(torch.cat([old.detach(), new], 1), scene.labels)
