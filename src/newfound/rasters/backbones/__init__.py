"""Raster backbones: the paper's U-net by name, and any timm encoder by its own."""

from collections.abc import Callable

from newfound.core.backbone import Backbone
from newfound.core.settings import Settings
from newfound.core.table import Table

Builder = Callable[[int, int, Settings, bool], Backbone]  # from bands, classes, settings and `fresh`
BACKBONES: Table[Builder] = Table("raster backbone", __name__, {"unet": "unet:UNet", "timm": "encoder:TimmNet"})
