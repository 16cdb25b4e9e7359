"""What a detector is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.samples import Memory
from newfound.core.scene import Scene
from newfound.core.settings import CropSize, Schedule, Schema


class Tuning(Schema):
    """The options of a detector that has a training phase of its own, after the closed-set one.

    All but the last override those of `Training`.
    """

    steps: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    batch: PositiveInt | None = None
    crop: CropSize | None = None
    epochs: PositiveInt | None = None
    weight_decay: NonNegativeFloat | None = None
    schedule: Schedule | None = None
    unlabelled_crops: bool = False  # whether to centre crops on unlabelled elements too, as on one more class


@dataclass
class Explanation:
    """What a detector can show of its workings."""

    figures: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # (rows, columns, 3) bytes
    mixture: tuple[np.ndarray, np.ndarray] | None = None  # values, and rows of (weight, mean, variance)


class Detector(nn.Module):
    """Scores a scene from a backbone's output. Whatever it has fitted lives in buffers, which are saved."""

    kinds: ClassVar[tuple[str, ...]] = ("points", "rasters")
    Options: ClassVar[type[Schema]] = Schema
    tuning_share: ClassVar[float] = 0.0  # the length of its own phase, against the closed-set phase's
    tunes_backbone: ClassVar[bool] = True  # if not, that phase leaves the shared backbone as it is
    rescales_objects: ClassVar[bool] = False
    evens_classes: ClassVar[bool] = False  # whether calibration may offset its score class by class
    options: Any

    def __init__(self, backbone: Backbone, options: Schema) -> None:
        super().__init__()
        self.options = options
        self.classes = backbone.classifier.out_features

    def logits(self, output: Output) -> Tensor:
        """The logits of the known classes, for a method that classifies in its own way."""
        return output.logits

    def score(self, scene: Any, output: Output) -> Tensor:
        raise NotImplementedError

    def batch(self, draw: Callable[[int], Any], count: int) -> Scene:
        """A batch for its own phase. `draw` gives a scene of any number of crops."""
        return draw(count)

    def loss(self, scene: Any, output: Output) -> Tensor:
        """The whole loss of its own phase."""
        raise NotImplementedError

    def upkeep(self, scene: Any, output: Output) -> Tensor:
        """The part of that loss that goes on while new classes are learned."""
        return self.loss(scene, output)

    def fit(self, memory: Memory) -> None:
        """Fit whatever is not trained by gradient."""

    def explain(self, batches: Sequence[tuple[Scene, Output]], names: Sequence[str]) -> Explanation:
        """From scenes in which unknown elements are labelled OTHER."""
        return Explanation()
