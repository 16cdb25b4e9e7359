"""Raster backbones: the paper's U-net by name, and any timm encoder by its own.

Each is built from the numbers of bands and classes, the settings, and whether it is new.
"""

from newfound.core.backbone import Backbone
from newfound.core.registry import Registry

BACKBONES: Registry[type[Backbone]] = Registry(
    "raster backbone", __name__, {"unet": "unet:UNet", "timm": "encoder:TimmNet", "two-paths": "two_paths:TwoPaths"}
)
