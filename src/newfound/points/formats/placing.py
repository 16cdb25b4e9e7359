"""Gives an opened cloud its georeference, and refuses degrees that would pass for metres."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.georeference import HOW_TO_GIVE, georeference, read_prj
from newfound.points.formats.base import Cloud

_TALLEST_FOR_WIDTH = 30  # in degrees, even a flat tile of a kilometre is a hundred times as tall as it is wide
_FEWEST_TO_TELL = 10  # points
_GAP = 1000  # usual steps between coordinates. Within one site, even a lake is seldom that wide


def place_cloud(cloud: Cloud, path: Path, given_crs: str | None) -> None:
    beside = read_prj(path) if cloud.stated_crs is None else None
    place = georeference(path, cloud.stated_crs or beside, given_crs, cloud.position)
    cloud.georeference = replace(place, is_given=True) if beside else place
    if not place.map_crs and not place.is_vouched_for and _looks_like_degrees(cloud):
        raise NewfoundError(
            f"{path}: its x and y look like degrees of longitude and latitude, and it states no such coordinate "
            f"system; give one, such as EPSG:4326, {HOW_TO_GIVE}. If they are metres, give `metres`"
        )
    if place.crs is None:
        warn("Point clouds without a coordinate system are taken to be in metres; --crs gives another unit.")


def _looks_like_degrees(cloud: Cloud) -> bool:
    if cloud.box is None or cloud.count < _FEWEST_TO_TELL:
        return False
    width, height = np.ptp(cloud.box[:, :2], axis=0).max(), np.ptp(cloud.box[:, 2])
    in_range = np.abs(cloud.box[:, :2]).max() <= 360 and np.abs(cloud.box[:, :2]).max(axis=0).min() <= 90
    if in_range and cloud.sample is not None:
        width = min(width, max(map(_covered, cloud.sample[:2])))
    return bool(in_range and 0 < _TALLEST_FOR_WIDTH * width < height)


def _covered(coordinates: np.ndarray) -> float:
    """The length that they span, without the gaps between separate sites."""
    steps = np.diff(np.unique(coordinates))
    return float(steps[steps <= _GAP * np.median(steps)].sum()) if len(steps) else 0.0
