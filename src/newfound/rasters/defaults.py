"""The defaults for rasters, chosen on Dubai's validation tile and on a change of site within its training tiles."""

from newfound.core.defaults import Defaults

DEFAULTS = Defaults(
    backbone="mobilenetv4_conv_small.e2400_r224_in1k",
    batch=8,
    crop=224,
    steps_per_root_crop=30,
    fewest_steps=300,
    # `other` exists only with exhaustive labels, and is then by far the best evidence.
    evidence={"details": 1.5, "frozen": 2, "features": 2, "outliers": 3, "energy": 1.5, "other": 25},
    conditional=True,
    smoothing=40,
    diffusion={
        "edge": 0.04,  # the difference of colour, in roots of the full range, at which flow falls to a third
        "conduction": 0.32,  # of the difference between like cells, in a round; from 0.5 on it would oscillate
        "leak": 0.013,  # across any edge, so that a speck of odd colour still joins its surroundings
    },
)
