"""From a file's units to metres."""

import math

import numpy as np

from newfound.core.console import say_once
from newfound.points.formats.base import Cloud


def metres_per_unit(cloud: Cloud) -> np.ndarray:
    """Along x, y and z. Degrees are measured at the middle of the cloud."""
    horizontal, vertical = cloud.unit_keys
    axes = cloud.crs.axis_info if cloud.crs else []
    vertical = next((axis.unit_conversion_factor for axis in axes if axis.direction == "up"), vertical)
    if cloud.crs and cloud.crs.is_geographic and cloud.bounds:
        latitude = math.radians((cloud.bounds[1] + cloud.bounds[3]) / 2)
        globe = cloud.crs.ellipsoid
        squash = 1 - (globe.semi_minor_metre / globe.semi_major_metre) ** 2
        curve = 1 - squash * math.sin(latitude) ** 2
        degree = globe.semi_major_metre / math.sqrt(curve) * axes[0].unit_conversion_factor
        return np.array([degree * math.cos(latitude), degree * (1 - squash) / curve, vertical or 1.0])
    if axes and axes[0].direction != "up":
        horizontal = axes[0].unit_conversion_factor
    if horizontal is None:
        say_once("Point clouds without a coordinate system are taken to be in metres.")
        horizontal = 1.0
    return np.array([horizontal, horizontal, vertical or horizontal])
