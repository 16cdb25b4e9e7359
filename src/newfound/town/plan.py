"""The plan of a generated town, as maps that both the lidar and the orthophoto are made from."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

GROUND, TREE, BUILDING, ROAD, TANK = 2, 5, 6, 11, 64
CLASSES = {"ground": GROUND, "tree": TREE, "building": BUILDING, "road": ROAD, "storage_tank": TANK}
PIXEL = 0.25  # metres
_LOT = 22.0
_STREET = 3 * _LOT
_ROOFS = np.array([[168, 82, 58], [140, 72, 56], [104, 106, 112], [186, 110, 78]])


@dataclass
class Town:
    """Maps with row 0 at the south."""

    terrain: np.ndarray
    height: np.ndarray  # above the terrain
    label: np.ndarray
    colour: np.ndarray


def plan_town(size: float, seed: int, tanks: bool) -> Town:
    """Streets, houses with gardens and trees, and if `tanks`, some lots with round storage tanks."""
    rng = np.random.default_rng(seed)
    side = round(size / PIXEL)
    y, x = np.mgrid[:side, :side] * PIXEL

    def clouds(grain: float) -> np.ndarray:
        coarse = rng.standard_normal((int(size / grain) + 2,) * 2)
        return ndimage.zoom(coarse, grain / PIXEL, order=1 if grain < 5 else 2)[:side, :side]

    patches = clouds(9)[..., None]
    town = Town(
        terrain=40 + 0.03 * x + 0.9 * clouds(45),
        height=np.zeros((side, side)),
        label=np.full((side, side), GROUND, np.uint8),
        colour=np.array([116, 138, 78]) + patches * (11, 6, 5) + 4 * clouds(0.5)[..., None],
    )
    street = np.minimum(np.abs((x + 3) % _STREET - 3), np.abs((y + 3) % _STREET - 3))
    town.label[street < 3], town.colour[street < 3] = ROAD, (88, 90, 94)
    town.colour[(street < 0.15) & ((x + y) % 6 < 3)] = 205
    leaves = clouds(0.75)

    def raise_(window: tuple[slice, slice], top: np.ndarray, code: int, colour: np.ndarray) -> None:
        higher = top > town.height[window]
        town.height[window][higher], town.label[window][higher] = top[higher], code
        town.colour[window][higher] = np.broadcast_to(colour, (*top.shape, 3))[higher]

    lots = int(np.ceil(size / _LOT))
    for number, (i, j) in enumerate(rng.permutation(list(np.ndindex(lots, lots)))):
        window = tuple(slice(max(0, round((k - 0.5) * _LOT / PIXEL)), round((k + 1.5) * _LOT / PIXEL)) for k in (i, j))
        assert len(window) == 2
        u, v = x[window] - (j + 0.5) * _LOT, y[window] - (i + 0.5) * _LOT
        use = "tank" if tanks and number % 9 == 0 else "house" if number % 4 != 1 else "park"
        if use == "tank":
            radius, top = rng.uniform(5.5, 7.5), rng.uniform(11, 15)
            r = np.hypot(u, v)
            paint = np.array([196, 214, 226]) - 22 * (r[..., None] % 2.2 < 0.3)
            raise_(window, np.where(r < radius, top + 1.2 * (1 - (r / radius) ** 2), 0), TANK, paint)
            continue
        if use == "house":
            angle = rng.choice([0, np.pi / 2]) + rng.normal(0, 0.08)
            along, across = (
                np.abs(u * np.cos(angle) + v * np.sin(angle)),
                np.abs(v * np.cos(angle) - u * np.sin(angle)),
            )
            length, width = rng.uniform(5, 7), rng.uniform(3.3, 4.6)
            roof = rng.uniform(3, 5.5) + (width - across) * rng.uniform(0.55, 0.9)
            raise_(
                window,
                np.where((along < length) & (across < width), roof, 0),
                BUILDING,
                _ROOFS[rng.integers(4)] * rng.uniform(0.9, 1.1),
            )
        for _ in range(6 if use == "park" else 1):
            du, dv = rng.uniform(-7, 7, 2) if use == "park" else rng.choice([-8.0, 8.0], 2)
            radius = rng.uniform(2.2, 4.2 if use == "park" else 3)
            dome = np.sqrt(np.clip(1 - ((u - du) ** 2 + (v - dv) ** 2) / radius**2 + 0.12 * leaves[window], 0, None))
            crown = np.where(dome > 0, radius * (rng.uniform(1.2, 2.2) + dome) + 0.35 * leaves[window], 0)
            raise_(window, crown, TREE, np.array([52, 92, 46]) * rng.uniform(0.85, 1.2))
    return town
