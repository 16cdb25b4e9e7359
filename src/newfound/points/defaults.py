"""The defaults for point clouds. They were chosen on the validation split of IGN's aerial lidar."""

from newfound.core.defaults import Defaults

DEFAULTS = Defaults(
    backbone="voxel",
    batch=4,
    crop=64,
    steps_per_root_crop=125,
    # The size of the logits measured worse than nothing there, and learned features raised the false alarms.
    # `other` exists only with exhaustive labels, and is then by far the best evidence.
    evidence={"descriptors": 2, "outliers": 1, "other": 6},
    conditional=False,  # it raised the false alarms
    smoothing=20,  # about ten voxels either way: enough to flag a roof as a whole
    diffusion={},  # voxels that do not touch exchange nothing, which is edge enough
)
