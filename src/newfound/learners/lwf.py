"""Learning without forgetting (Li and Hoiem, 2016): the new labels, plus distillation of the old outputs."""

from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.losses import cross_entropy, divergence, log_softmax
from newfound.core.scene import Scene
from newfound.learners.base import Learner

_TEMPERATURE = 2.0


class LearningWithoutForgetting(Learner):
    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        kept = divergence(
            student.logits[:, : self.old] / _TEMPERATURE, log_softmax(teacher.logits / _TEMPERATURE).exp()
        )
        return cross_entropy(student.logits, scene.labels) + kept[scene.valid].mean()
