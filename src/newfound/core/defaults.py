"""What a kind of data chooses where the user does not. A model stores the values, so changing one here changes none."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Defaults:
    backbone: str
    batch: int  # crops in a step
    crop: int  # voxels or pixels to a side
    steps_per_root_crop: int  # training takes this many steps, times the root of the labelled area in crops
    fewest_steps: int
    generated: float  # the share of the default detector's training crops that get generated things; 0 if it has none
    evidence: dict[str, float]  # the weights of the default detector
    conditional: bool  # whether it compares an element with its predicted class only
    by_class: bool  # whether fusion measures evidence from its usual value in the predicted class
    logarithm: bool  # whether fusion gives the logarithm of its sum
    smoothing: int  # rounds of averaging the score within objects
    diffusion: dict[str, float]  # further values of `Scene.pool`
