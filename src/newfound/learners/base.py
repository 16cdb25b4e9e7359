"""What a learner is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.samples import Samples
from newfound.core.scene import Scene


@dataclass
class LearningTask:
    """What a learner may know. Labels number the old classes first; the rest of the data is UNLABELLED."""

    old: int
    new: int
    temperature: float
    counts: dict[int, int]  # of each label in the new data
    complete: bool  # whether the dataset says that every element of the new classes is labelled
    remembered: Samples  # of the old classes
    sample: Callable[[Sequence[int]], Samples]  # of the new data, as the old model sees and scores it
    score: Callable[[Scene, Output], Tensor]  # the old model's


class Learner:
    def __init__(self, task: LearningTask) -> None:
        self.old, self.classes = task.old, task.old + task.new
        self.temperature = task.temperature

    def trained(self, backbone: Backbone) -> nn.Module:
        """The part of the student that learns."""
        return backbone

    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        raise NotImplementedError
