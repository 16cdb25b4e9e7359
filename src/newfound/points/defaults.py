"""The defaults for point clouds. They were chosen on the validation splits of `benchmarks/suite.py`."""

from dataclasses import replace

from newfound.core.defaults import Defaults
from newfound.points.spec import PointSpec

DEFAULTS = Defaults(
    backbone="voxel",
    batch=4,
    crop=64,
    steps_per_root_crop=125,
    fewest_steps=1500,  # the generated things are as many and as varied for one room as for a town
    # Without generated things, distances do most. They miss small things, and flag the roofs of a new site.
    # `other` then exists only with exhaustive labels, and is by far the best evidence.
    evidence={"descriptors": 2, "features": 2, "outliers": 1, "other": 6},
    conditional=False,  # it raised the false alarms
    smoothing=14,  # about three voxels either way. From 6 to 22, the figures hardly differ
    diffusion={},  # voxels that do not touch exchange nothing, nor does the ground with what stands on it
    brief_steps=500,  # after 100, the network cannot yet tell a tank from a house, nor a table without its colour
    fewest_alarms=0,  # with an eighth, a model of a uniform town flagged wide rings of ground round tanks
    generated=0.6,
    # `other` alone finds most things. Features add what was never generated, such as ditches, and energy small objects.
    generated_evidence={"features": 0.75, "energy": 0.7, "other": 1},
)
# In one room, varied crops are far stranger than anything real. At their full share, a quarter of an unknown person
# was flagged, and otherwise two thirds.
CLOSE_RANGE = replace(DEFAULTS, fewest_alarms=1 / 8)
_CLOSE_RANGE_VOXEL = 0.2  # metres, which is about 400 points/m²


def defaults_for(spec: PointSpec) -> Defaults:
    return CLOSE_RANGE if spec.voxel < _CLOSE_RANGE_VOXEL else DEFAULTS
