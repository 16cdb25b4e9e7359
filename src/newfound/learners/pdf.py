"""PDF's distillation (Xu et al., 2024), with KL(target, student) in place of the printed reverse.

The target is one-hot on new labels, and elsewhere the old model's softmax, padded with zeros. That teaches
"not a new class" on every unlabelled element, so the new classes must be labelled completely.
"""

from torch import Tensor
from torch.nn.functional import pad

from newfound.core.backbone import Output
from newfound.core.classes import IGNORED, OTHER
from newfound.core.losses import divergence, log_softmax, one_hot
from newfound.core.scene import Scene
from newfound.learners.base import Learner


class Distillation(Learner):
    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        soft = pad(log_softmax(teacher.logits / self.temperature).exp(), (0, 0, 0, self.classes - self.old))
        targets = one_hot(scene.labels, self.classes).where(scene.labels >= 0, soft)
        counted = scene.valid & (scene.labels != IGNORED) & (scene.labels != OTHER)  # nor generated things
        return (divergence(student.logits, targets) * counted).sum() / counted.sum().clamp_min(1)
