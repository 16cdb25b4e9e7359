"""What a detector is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.defaults import Defaults
from newfound.core.samples import FeatureBank
from newfound.core.scene import Scene
from newfound.core.settings import CropSize, Schedule, Schema
from newfound.scoring.fusion import Fusion


class Tuning(Schema):
    """The options of a detector that has a training phase of its own, after the closed-set one.

    All but the last two override those of `Training`.
    """

    steps: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    batch: PositiveInt | None = None
    crop: CropSize | None = None
    epochs: PositiveInt | None = None
    weight_decay: NonNegativeFloat | None = None
    schedule: Schedule | None = None
    unlabelled_crops: bool = False  # whether to centre crops on unlabelled elements too, as on one more class
    # If set, the closed-set phase stops at this share of its schedule, and this phase runs the rest of it.
    starts_at: Annotated[float, Field(gt=0, lt=1)] | None = None


@dataclass
class Explanation:
    """What a detector can show of its workings."""

    figures: dict[str, float] = field(default_factory=dict)
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # (rows, columns, 3) bytes
    mixture: tuple[np.ndarray, np.ndarray] | None = None  # values, and rows of (weight, mean, variance)


class Detector(nn.Module):
    """The first stage of scoring: evidence from a backbone's output. What it fits is saved, in buffers."""

    kinds: ClassVar[tuple[str, ...]] = ("points", "rasters")
    Options: ClassVar[type[Schema]] = Schema
    tuning_share: ClassVar[float] = 0.0  # the length of its own phase, against the closed-set phase's
    tunes_backbone: ClassVar[bool] = True  # if not, that phase leaves the shared backbone as it is
    fuses: ClassVar[bool] = False  # whether it has several kinds of evidence, for which generated things are trained on
    rescales_objects: ClassVar[bool] = False
    random_crops: ClassVar[bool] = False  # whether that phase centres its crops anywhere, and not on each class in turn
    options: Any

    def __init__(self, backbone: Backbone, options: Schema) -> None:
        super().__init__()
        self.options = options
        self.classes = backbone.classifier.out_features

    @classmethod
    def resolve_options(cls, given: Mapping[str, Any], defaults: Defaults, where: str) -> dict[str, Any]:
        """Every option with its value, as a model stores them."""
        return cls.Options.parse(given, where).model_dump()

    def logits(self, output: Output) -> Tensor:
        """The logits of the known classes, for a method that classifies in its own way."""
        return output.logits

    def score(self, scene: Any, output: Output) -> Tensor:
        raise NotImplementedError

    def evidence(self, scene: Scene, output: Output) -> Tensor:
        """(elements, kinds). A published method has one kind: its score."""
        return self.score(scene, output)[:, None]

    def fit_fusion(self, fusion: Fusion, bank: FeatureBank) -> None:
        """Only for a detector with several kinds of evidence."""

    def widen(self, name: str, old: Tensor, new: Tensor) -> None:
        """Copy the named weights of a detector with fewer classes into this one's."""
        new[tuple(map(slice, old.shape))] = old

    def batch(self, draw: Callable[[int], Any], count: int) -> Scene:
        """A batch for its own phase. `draw` gives a scene of any number of crops."""
        return draw(count)

    def loss(self, scene: Any, output: Output) -> Tensor:
        """The whole loss of its own phase."""
        raise NotImplementedError

    def open_set_loss(self, scene: Any, output: Output) -> Tensor:
        """The part of that loss that goes on while new classes are learned."""
        return self.loss(scene, output)

    def fit(self, bank: FeatureBank) -> None:
        """Fit whatever is not trained by gradient."""

    def explain(self, batches: Sequence[tuple[Scene, Output]], names: Sequence[str]) -> Explanation:
        """From scenes in which unknown elements are labelled OTHER."""
        return Explanation()
