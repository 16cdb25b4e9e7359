"""A training crop as it might be at another site, and as another sensor might have measured it."""

import numpy as np

from newfound.points.spec import PointSpec
from newfound.points.store import HEIGHT, X, Y, Z, channel_columns

_TILTED, _LEVELLED = 0.35, 0.3  # shares of the crops. Without level ones, a polder would pass for water
_TILT = 0.06  # the deviation of the added slope
# Classes are often bands of height, up to about 5 m. What is taller may be any height, so it is stretched.
_FIXED_METRES, _LOG_STRETCH = 5.0, 0.6
_THINNED, _THINNEST = 0.45, 0.06  # the share of crops, and of their points: just under a tenth
_FEWEST_IN_A_COLUMN = 0.3  # points, on average. With fewer, a voxel has hardly any neighbours
_BARE, _DROPPED = 0.12, 0.12  # the chances of losing all channels, and each one
_NOISE_VOXELS = 0.05
_TERRAIN_ERROR_VOXELS = 0.1


def kept_share(points_per_column: float, rng: np.random.Generator, variety: float) -> float:
    """Of a crop's points, as a sparser survey would have it."""
    least = np.clip(_FEWEST_IN_A_COLUMN / points_per_column, _THINNEST, 1)
    return float(least ** rng.random()) if rng.random() < _THINNED * variety else 1.0


def vary_site(table: np.ndarray, rng: np.random.Generator, variety: float, zoom: float, spec: PointSpec) -> None:
    """Another heading, size, slope and height, round the origin."""
    angle, mirror = rng.uniform(0, 2 * np.pi), int(rng.choice([-1, 1]))
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    x, y = table[:, X] * (mirror * zoom), table[:, Y] * zoom
    table[:, X], table[:, Y] = cos * x - sin * y, sin * x + cos * y
    if normals := channel_columns(spec.channels).get("normals"):
        along, across = table[:, normals.start] * mirror, table[:, normals.start + 1].copy()
        table[:, normals.start], table[:, normals.start + 1] = cos * along - sin * across, sin * along + cos * across

    if (slope := rng.random()) < _TILTED:
        table[:, Z] += x * float(rng.normal(0, _TILT))
    elif slope < _TILTED + _LEVELLED * variety:
        _level(table, fully=rng.random() < 0.6)
    stretch = float(np.expm1(rng.uniform(-_LOG_STRETCH, _LOG_STRETCH)))
    growth = np.maximum(table[:, HEIGHT] - _FIXED_METRES / spec.voxel, 0) * stretch
    table[:, Z] += growth
    table[:, HEIGHT] += growth


def _level(table: np.ndarray, fully: bool) -> None:
    """Take the terrain out, or only its overall slope."""
    if fully:
        table[:, Z] = table[:, HEIGHT]
        return
    sample = table[:: len(table) // 200 + 1]
    plane = np.column_stack([sample[:, :2], np.ones(len(sample))])
    slopes = np.linalg.lstsq(plane, sample[:, Z] - sample[:, HEIGHT])[0][:2]
    table[:, Z] -= table[:, :2] @ slopes.astype(np.float32)


def vary_sensor(table: np.ndarray, rng: np.random.Generator, variety: float, channels: list[str]) -> None:
    """Other noise, other responses, and at times no channels. A channel that is missing is zero."""
    if rng.random() < 0.5:
        noise = rng.standard_normal(len(table), np.float32) * float(rng.uniform(0, _NOISE_VOXELS))
        table[:, Z] += noise
        table[:, HEIGHT] += noise
    table[:, HEIGHT] += float(rng.normal(0, _TERRAIN_ERROR_VOXELS))
    is_bare = rng.random() < _BARE * variety
    for name, columns in channel_columns(channels).items():
        values = table[:, columns]
        if is_bare or rng.random() < _DROPPED * variety:
            values[:] = 0
        elif name == "intensity":
            values[:] = np.sign(values) * np.abs(values) ** float(rng.uniform(0.1, 1.3))
        elif name == "returns" and rng.random() < 0.3:  # a sensor that tells fewer echoes apart
            values *= (rng.random((len(table), 1), np.float32) < rng.uniform(0.3, 1)).astype(np.float32)
        elif name == "colour":
            values *= np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, 3)).astype(np.float32)
