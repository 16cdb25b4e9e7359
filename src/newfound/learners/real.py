"""REAL's incremental step (Cen et al., 2022): unlabelled elements take the old model's hard prediction.

Its runner-up term belongs to the `real` detector, and stays active if the model has that one.
"""

from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.classes import UNLABELLED
from newfound.core.losses import cross_entropy
from newfound.core.scene import Scene
from newfound.learners.base import Learner


class HardLabels(Learner):
    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        guessed = (scene.labels == UNLABELLED) & scene.valid
        return cross_entropy(student.logits, teacher.logits.argmax(1).where(guessed, scene.labels))
