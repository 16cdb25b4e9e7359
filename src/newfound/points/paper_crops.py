"""PDF's four ways of preparing an indoor scene: augment, keep one point to a voxel, and crop round a random one."""

from dataclasses import dataclass

import numpy as np

from newfound.points.store import HEIGHT, Z, channel_columns


@dataclass(frozen=True)
class Preparation:
    points: int  # in a crop
    scale: float  # either way
    turn: float = 0.0  # the chance of any rotation about z
    tilt: bool = False
    jitter: bool = False
    deform: bool = False  # drop points, flip, and distort elastically
    colour_noise: float = 0.0  # with contrast and shift; without, colour is sometimes zeroed
    hue: bool = False


PREPARATIONS = {
    "pt-s3dis": Preparation(80_000, 0.1, colour_noise=0.005, hue=True),
    "st-s3dis": Preparation(80_000, 0.2, turn=1, jitter=True),
    "pt-scannet": Preparation(100_000, 0.1, turn=0.5, tilt=True, jitter=True, deform=True, colour_noise=0.05),
    "st-scannet": Preparation(120_000, 0.2, turn=1),
}


def augment(
    table: np.ndarray, how: Preparation, voxel: float, channels: list[str], rng: np.random.Generator
) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    columns = channel_columns(channels)
    if how.deform and rng.random() < 0.2 and len(table) > 100:
        table = table[rng.random(len(table)) < 0.8]
    chances, limits = np.array([how.turn, how.tilt / 2, how.tilt / 2]), np.pi / np.array([1, 64, 64])
    turn = Rotation.from_euler("zxy", rng.uniform(-limits, limits) * (rng.random(3) < chances)).as_matrix()
    turn[:2] *= rng.choice([-1, 1], (2, 1)) if how.deform else 1
    metres = table[:, :3] @ turn.T * voxel * rng.uniform(1 - how.scale, 1 + how.scale)
    if how.jitter:
        metres += rng.normal(0, 0.005, metres.shape).clip(-0.02, 0.02)
    for grain, size in ((0.2, 0.4), (0.8, 1.6)) if how.deform else ():
        metres += _elastic(metres, grain, rng) * size
    table[:, HEIGHT] += metres[:, Z] / voxel - table[:, Z]
    table[:, :3] = metres / voxel
    if "normals" in columns:
        table[:, columns["normals"]] = table[:, columns["normals"]] @ turn.T
    if "colour" in columns:
        table[:, columns["colour"]] = _recolour(table[:, columns["colour"]], how, rng)
    return table


def _elastic(xyz: np.ndarray, grain: float, rng: np.random.Generator) -> np.ndarray:
    """Noise on a grid, blurred twice, at each point."""
    from scipy import ndimage

    cells = ((xyz - xyz.min(axis=0)) / grain + 1).T
    noise = rng.standard_normal((3, *(cells.max(axis=1).astype(int) + 2)))
    for _ in range(2):
        noise = ndimage.uniform_filter(noise, (1, 3, 3, 3), mode="constant")
    return np.column_stack([ndimage.map_coordinates(axis, cells, order=1) for axis in noise])


def _recolour(rgb: np.ndarray, how: Preparation, rng: np.random.Generator) -> np.ndarray:
    from matplotlib.colors import hsv_to_rgb, rgb_to_hsv

    if not how.colour_noise:
        return rgb * (rng.random() >= 0.2)
    if rng.random() < 0.2:
        rgb = rgb + ((rgb - rgb.min(axis=0)) / (np.ptp(rgb, axis=0) + 1e-6) - rgb) * rng.random()
    rgb = (rgb + rng.uniform(-0.05, 0.05, 3) * (rng.random() < 0.95)).clip(0, 1)
    rgb = (rgb + rng.normal(0, how.colour_noise, rgb.shape) * (rng.random() < 0.95)).clip(0, 1)
    if not how.hue:
        return rgb
    hue, saturation, value = rgb_to_hsv(rgb).T
    return hsv_to_rgb(
        np.column_stack([(hue + rng.uniform(-0.5, 0.5)) % 1, (saturation * rng.uniform(0.8, 1.2)).clip(0, 1), value])
    )


def thin_and_crop(table: np.ndarray, how: Preparation, rng: np.random.Generator) -> np.ndarray:
    table = table[rng.permutation(len(table))]
    x, y, z = (table[:, :3] - table[:, :3].min(axis=0)).astype(np.int64).T
    table = table[np.unique(x << 42 | y << 21 | z, return_index=True)[1]]
    distances = np.square(table[:, :3] - table[rng.integers(len(table)), :3]).sum(axis=1)
    return table[np.argsort(distances)[: how.points]]
