"""The defaults for rasters, chosen on held-out sites of Dubai and FLAIR, and on folds of Landsat's patches."""

from dataclasses import replace

from newfound.core.defaults import Defaults
from newfound.rasters.spec import RasterSpec

DEFAULTS = Defaults(
    backbone="mobilenetv4_conv_small.e2400_r224_in1k",
    batch=8,
    crop=224,
    steps_per_root_crop=30,
    fewest_steps=300,
    tuned_from=8_000_000,  # tuning cost 0.03 of mIoU with FLAIR's 2 million pixels, and gained as much with Dubai's 40
    context=0.7,  # from 0.5 to 0.85, mIoU hardly differs
    # `other` exists only with exhaustive labels, and is then by far the best evidence.
    evidence={"details": 1, "frozen": 2, "surroundings": 2, "outliers": 2.5, "energy": 1.25, "other": 25},
    conditional=True,
    logarithm=True,  # a class's offset is then a bounded factor. As a difference, it could hide an unknown altogether
    foreign_crops=True,
    fewest_alarms=0.6,  # in a uniform scene, any change of light is stranger than most unknowns
    smoothing=30,
    diffusion={
        "edge": 0.4,  # the difference of spectrum, in standard deviations, at which flow falls to a third
        "conduction": 0.32,  # of the difference between like cells, in a round; from 0.5 on it would oscillate
        "leak": 0.013,  # across any edge, so that a speck of odd colour still joins its surroundings
    },
)
# Another camera must not make known things strange. With measured bands, such as FLAIR's, that only hid unknowns.
PHOTO = replace(DEFAULTS, foreign_bank=True)
# Where one pixel tells much. No evidence comes from patches, so the score does not depend on where those lie.
BY_PIXEL = replace(
    DEFAULTS,
    batch=6,
    crop=96,  # on smaller crops, the coarsest features would never see anything but a border
    context=0.0,
    evidence={"pixel": 3, "energy": 1, "other": 25},
    smoothing=12,
    voting=16,  # about three pixels either way. Voting gained a tenth of overall accuracy on Landsat's folds
    diffusion=DEFAULTS.diffusion | {"edge": 1.0},  # single pixels are noisier than cells
)


def defaults_for(spec: RasterSpec) -> Defaults:
    return BY_PIXEL if spec.by_pixel else PHOTO if spec.is_photo else DEFAULTS
