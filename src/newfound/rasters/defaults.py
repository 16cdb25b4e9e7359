"""The defaults for rasters, chosen on Dubai's validation tile and on a change of site within its training tiles."""

from dataclasses import replace

from newfound.core.defaults import Defaults
from newfound.rasters.spec import RasterSpec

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
    context=0.7,
    tuned_from=8_000_000,  # tuning cost 0.03 of mIoU with FLAIR's 2 million pixels, and gained as much with Dubai's 40
    diffusion={
        "edge": 0.7,  # the difference of spectrum, in standard deviations, at which flow falls to a third
        "conduction": 0.32,  # of the difference between like cells, in a round; from 0.5 on it would oscillate
        "leak": 0.013,  # across any edge, so that a speck of odd colour still joins its surroundings
    },
)

BY_PIXEL = replace(
    DEFAULTS,
    crop=64,
    evidence={"pixel": 3, "energy": 1, "other": 25},
    smoothing=12,
    voting=10,
    context=0.0,
    diffusion=DEFAULTS.diffusion | {"edge": 1.0},
)


def defaults_for(spec: RasterSpec) -> Defaults:
    return BY_PIXEL if spec.by_pixel else DEFAULTS
