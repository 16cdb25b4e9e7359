"""Point backbones, by name. Each is built from the input widths, the number of classes and a width."""

from newfound.core.backbone import Backbone
from newfound.core.registry import Registry

BACKBONES: Registry[type[Backbone]] = Registry(
    "point backbone",
    __name__,
    {
        "voxel": "voxel:VoxelNet",
        "point-transformer": "point_transformer:PointTransformer",
        "stratified-transformer": "stratified_transformer:StratifiedTransformer",
        "stratified-transformer-large": "stratified_transformer:LargeStratifiedTransformer",
    },
)
