"""Point backbones, by name. Each is built from the input widths, the number of classes and a width."""

from collections.abc import Callable

from newfound.core.backbone import Backbone
from newfound.core.table import Table

BACKBONES: Table[Callable[[list[int], int, int | None], Backbone]] = Table(
    "point backbone",
    __name__,
    {
        "voxel": "voxel:VoxelNet",
        "point-transformer": "point_transformer:PointTransformer",
        "stratified-transformer": "stratified_transformer:StratifiedTransformer",
        "stratified-transformer-large": "stratified_transformer:LargeStratifiedTransformer",
    },
)
