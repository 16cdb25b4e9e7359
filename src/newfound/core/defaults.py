"""What a kind of data chooses where the user does not. A model stores the values, so changing one here changes none."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Defaults:
    backbone: str
    batch: int  # crops in a step
    crop: int  # voxels or pixels to a side
    steps_per_root_crop: int  # training takes this many steps, times the root of the labelled area in crops
    fewest_steps: int
    evidence: dict[str, float]  # the weights of the default detector
    conditional: bool  # whether it compares an element with its predicted class only
    smoothing: int  # rounds of averaging the score within objects
    diffusion: dict[str, float]  # further values of `Scene.pool`
    logarithm: bool = False  # of the default detector's sum, even without generated things; see `FusionSettings`
    voting: int = 0  # rounds of averaging the classes' probabilities likewise
    context: float = 1.0  # the share of a backbone's first path, until validation shows another to be better
    fewest_alarms: float = 0.0  # the share of the set false alarms that caution leaves to the validation data
    foreign_crops: bool = False  # whether validation crops in another light help to set the threshold
    foreign_bank: bool = False  # whether such crops also give the samples that evidence takes as known
    tuned_from: int = 0  # labelled elements; with fewer, a pretrained encoder is left as it is
    brief_steps: int = 1  # a training of fewer has less variety in its crops, and no generated things
    # The default detector's training with generated things, for a kind that has them.
    generated: float = 0.0  # the share of crops that get some
    generated_evidence: dict[str, float] = field(default_factory=dict)  # in place of `evidence`
