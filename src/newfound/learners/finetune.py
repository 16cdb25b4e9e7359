"""Fine-tuning on the new labels alone, which forgets the old classes."""

from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.losses import cross_entropy
from newfound.core.scene import Scene
from newfound.learners.base import Learner


class Finetune(Learner):
    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        return cross_entropy(student.logits, scene.labels)
