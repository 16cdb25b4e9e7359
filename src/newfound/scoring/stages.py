"""The settings of the stages that follow any detector's evidence, as a model stores them."""

from pydantic import BaseModel, NonNegativeInt

from newfound.core.defaults import Defaults
from newfound.core.settings import Schema
from newfound.scoring.fusion import FusionSettings
from newfound.scoring.smoothing import Smoothing

DENOISING_ROUNDS = 2  # of the rounds of smoothing, those that come before fusion
# Evidence starts to count half a deviation above the known mean, and is all but ignored a deviation below it.
STEEPNESS, SHIFT = 2.0, 1.0


class StageOptions(Schema):
    """The options that every detector takes beside its own."""

    smoothing: NonNegativeInt | None = None  # rounds
    class_offsets: bool = True


RAW = {"smoothing": 0, "class_offsets": False}  # a method's own score, as its paper has it


class Scoring(BaseModel, extra="forbid"):
    """No field has a default, so a stored model never takes one from the code."""

    fusion: FusionSettings
    smoothing: Smoothing
    class_offsets: bool  # whether calibration lowers the score of a class that would bear too many false alarms

    @classmethod
    def resolve(cls, options: StageOptions, defaults: Defaults, fuses: bool, generated: float) -> Scoring:
        """Evidence trained on generated things differs by class and reaches far, which fusion then allows for."""
        with_generated = fuses and generated > 0
        rounds = defaults.smoothing if options.smoothing is None else options.smoothing
        denoising = min(DENOISING_ROUNDS, rounds)
        return cls(
            fusion=FusionSettings(
                denoising=denoising,
                steepness=STEEPNESS,
                shift=SHIFT,
                by_class=with_generated,
                logarithm=with_generated or (fuses and defaults.logarithm),
            ),
            smoothing=Smoothing(
                rounds=rounds - denoising, voting=defaults.voting, own_say=0, diffusion=defaults.diffusion
            ),
            class_offsets=options.class_offsets,
        )

    @property
    def is_raw(self) -> bool:
        return not (self.fusion.denoising or self.smoothing.rounds or self.class_offsets)
