"""The defaults for point clouds. They were chosen on the validation splits of `benchmarks/suite.py`."""

from newfound.core.defaults import Defaults

DEFAULTS = Defaults(
    backbone="voxel",
    batch=4,
    crop=64,
    steps_per_root_crop=125,
    fewest_steps=1500,  # the generated things are as many and as varied for one room as for a town
    generated=0.6,
    # `other` alone finds most things. Features add what was never generated, such as ditches, and energy adds small
    # objects. Descriptors and `outliers` rank people as ordinary, and flag the roofs of a new site.
    evidence={"features": 0.75, "energy": 0.3, "other": 1},
    conditional=False,
    by_class=True,  # or a rough class, such as reeds, would outscore unknowns on the ground
    logarithm=True,  # so that smoothing spills little of a very strange thing onto its neighbours
    smoothing=14,  # about three voxels either way. From 6 to 22, the figures hardly differ
    diffusion={},  # voxels that do not touch exchange nothing, nor does the ground with what stands on it
)
