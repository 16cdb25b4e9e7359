"""The families of generated things. Sizes are in metres, and span what such things measure anywhere."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from newfound.core.classes import UNLABELLED
from newfound.points.generated.site import Block, Site
from newfound.points.store import HEIGHT, TARGET, Z

_TOPS = ("gable", "hip", "shed", "dome")
_BANK_IN_VIEW = 12  # voxels
_MOST_LEAVES_IN_A_COLUMN = 7  # pulses. Each gives a voxel or two, and more would crowd the real ones out
# Voxels, in metres. A crop is 5 m wide at the first, and 20 m at the second. The third is for 2 points/m².
_OUTDOORS, _AERIAL, _SPARSE = 0.07, 0.3, 1.0


def lump(site: Site) -> None:
    """Any solid that the voxels can show, from a person to a container, and too low or narrow to be a house."""
    rng, blocks = site.rng, []
    length, height = site.spread(0.6, 7) * site.voxel, site.spread(0.8, 16) * site.voxel
    width = length * rng.uniform(0.25, 1)
    width, height = (min(width, 0.9), height) if rng.random() < 0.5 else (width, min(height, rng.uniform(0.5, 1.8)))
    for part in range(rng.integers(1, 4)):
        share = rng.uniform(0.3, 1, 3) if part else np.ones(3)
        rise, centre = (
            height * rng.uniform(0, 0.5) * rng.integers(2),
            rng.uniform(-1, 1, 2) * (length, width) * part / 2,
        )
        half, eaves = (length * share[0], width * share[1]), height * share[2] * rng.uniform(0.8, 1.3) - rise / 2
        blocks.append(Block(half, max(eaves, 0.1), rise, rng.choice(_TOPS), tuple(centre), rng.random() < 0.5))
    site.solid(blocks, lost=rng.uniform(0, 0.3), ragged=rng.uniform(0, 0.15) * site.voxel)


def vehicle(site: Site) -> None:
    """Up to three, parked in line or side by side: cars, vans and lorries."""
    rng, blocks = site.rng, []
    step = np.array([rng.uniform(5.5, 7), 0] if rng.random() < 0.5 else [0, rng.uniform(2.4, 3)])
    for place in range(rng.integers(1, 4)):
        is_car = rng.random() < 0.8
        length, width = (rng.uniform(1.8, 2.5), 0.88) if is_car else (rng.uniform(2.4, 4), rng.uniform(1, 1.2))
        height, (u, v) = rng.uniform(1.3, 1.7) if is_car else rng.uniform(1.9, 2.8), step * place
        cabin = length * (rng.uniform(0.5, 0.7) if is_car else 0.85)
        blocks.append(Block((length, width), 0.5 * height, 0.15 * height, "dome", (u, v)))
        blocks.append(Block((cabin, 0.85 * width), 0.8 * height, 0.2 * height, "dome", (u + 0.7 * (length - cabin), v)))
    site.solid(blocks, lost=rng.uniform(0, 0.6), ragged=0.05)


def house(site: Site) -> None:
    """A shed, a house or a block of flats, with wings, dormers and chimneys."""
    rng, blocks = site.rng, []
    length, eaves = site.spread(2, 22), site.spread(2.3, 28)
    width, eaves = min(length, site.spread(2, 12)), min(eaves, 3 * length)
    pitch, top = rng.uniform(0.2, 1.6) * (rng.random() < 0.6), rng.choice(_TOPS[:3], p=(0.65, 0.3, 0.05))
    blocks.append(Block((length, width), eaves, min(pitch * width, 7), top))
    for _ in range(rng.integers(5)):
        half = length * rng.uniform(0.15, 0.7), width * rng.uniform(0.3, 1.2)
        centre, rise = rng.uniform(-1.2, 1.2, 2) * (length, width), min(pitch * half[1] * rng.integers(2), 7)
        blocks.append(Block(half, max(eaves * rng.uniform(0.2, 1.25), 2.2), rise, top, tuple(centre)))
    for _ in range(rng.poisson(length * width / 12 * rng.random())):
        u, v = rng.uniform(-0.9, 0.9, 2) * (length, width)
        over_roof = float(blocks[0].height(u, v)) + rng.uniform(0.2, 1.8)
        blocks.append(Block((site.spread(0.25, 1.8), site.spread(0.25, 1.2)), over_roof, centre=(u, v)))
    site.noise /= 2
    site.solid(blocks[:12], clears=True, lost=rng.uniform(0, 0.5) ** 2, ragged=site.spread(0.02, 0.5))


def tank(site: Site) -> None:
    """A tank, a silo or a dome."""
    radius = site.spread(2, 12)
    rise, top = radius * site.spread(0.1, 0.7), "dome" if site.rng.random() < 0.8 else "hip"
    site.noise /= 2
    site.solid([Block((radius, radius), site.spread(2, 22), rise, top, is_round=True)], clears=True)


def _foliage(site: Site, radius: float, height: float, depth: float) -> None:
    """Echoes come from the outer `depth` of it, and some pulses go on to the ground."""
    rng = site.rng
    crown = Block((radius * rng.uniform(1, 1.5), radius), height * (1 - depth), height * depth, "dome", is_round=True)
    index = site.near(*crown.half)
    index = index[rng.random(len(index)) * site.density * site.voxel**2 < _MOST_LEAVES_IN_A_COLUMN]
    tops = crown.height(site.along[index], site.across[index])
    index, tops = index[tops > 0], tops[tops > 0]
    heights = tops * (1 - depth * rng.beta(1, rng.uniform(1, 5), len(tops)))
    is_stopped, echoes = rng.random(len(index)) < rng.uniform(0.05, 1), rng.uniform(0.2, 1) * (height > 1)
    is_stopped &= site.table[index, HEIGHT] * site.voxel < tops
    site.move(index[is_stopped], heights[is_stopped], echoes / 2)
    passed = ~is_stopped & (rng.random(len(index)) < rng.uniform(0.2, 1))
    site.add(site.along[index[passed]], site.across[index[passed]], heights[passed], echoes)
    if "returns" in site.columns and echoes:
        site.table[index[passed], site.columns["returns"].start] = 1


def tree(site: Site) -> None:
    radius = site.spread(1.2, min(9, 18 * site.voxel))
    _foliage(site, radius, max(radius * site.rng.uniform(1.2, 4), 3), site.rng.uniform(0.3, 0.9))


def shrub(site: Site) -> None:
    """A bush, or a patch of tall grass."""
    _foliage(site, site.spread(1.4, 12) * min(site.voxel, 0.5), site.spread(0.3, 2.5), site.rng.uniform(0.2, 0.9))


def pole(site: Site) -> None:
    """A post, a lamp or a sign."""
    rng, height = site.rng, site.spread(1, 14)
    arm = (min(rng.uniform(0.1, 2), height / 3), 0, height + rng.uniform(-0.5, 0.5))
    site.bars(np.array([(0, 0, 0), (0, 0, height)]), np.array([(0, 0, height), arm]), rng.uniform(0.08, 0.35))


def tower(site: Site) -> None:
    """A lattice with cross arms: a mast, a crane or a pylon."""
    rng, height = site.rng, site.spread(8, 50)
    storeys, foot = int(rng.integers(4, 10)), height * rng.uniform(0.03, 0.13)
    corners = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
    shares = np.linspace(0, 1, storeys + 1)
    rings = np.array([np.column_stack([corners * foot * (1 - 0.85 * own), [height * own] * 4]) for own in shares])
    starts, ends = [rings[:-1]] * 3, [np.roll(rings[1:], turn, axis=1) for turn in (-1, 0, 1)]
    for ring in rings[rng.integers(storeys // 2, storeys + 1, rng.integers(4))]:
        starts.append(ring)
        ends.append(ring * (0, 0, 1) + np.sign(ring) * (height * rng.uniform(0.1, 0.35), 0, 0))
    first, last = (np.concatenate([part.reshape(-1, 3) for part in own]) for own in (starts, ends))
    site.bars(first, last, rng.uniform(0.03, 0.2))


def wire(site: Site) -> None:
    """Single wires or bundles, side by side and in tiers."""
    rng, lowest = site.rng, site.spread(4, 25)
    sides = rng.uniform(-0.4, 0.4, rng.integers(1, 4)) * lowest
    tiers = lowest * (1 + rng.uniform(0.1, 0.45) * np.arange(rng.integers(1, 5)))
    places = np.array([(0, side + rng.normal(0, 0.03) * lowest, height) for side in sides for height in tiers])
    reach = np.array([40 * site.voxel + 5, 0, rng.normal(0, 1)])
    site.bars(places - reach, places + reach, site.spread(0.03, 0.5), sag=rng.uniform(0, 0.1) * lowest)


def fence(site: Site) -> None:
    """A fence or a free wall. Where the voxels are too fine for whole houses, it may be as tall as their fronts."""
    tallest = 3 if site.voxel >= _AERIAL else 9
    block = Block((site.spread(1.5, 15), site.spread(0.03, 0.25)), site.spread(0.7, tallest))
    site.solid([block], lost=site.rng.uniform(0, 0.4))


def _valley(site: Site, half_width: float, depth: float, is_wet: bool, spared: np.ndarray) -> np.ndarray:
    """Lower a strip or an oval of the crop, but for the `spared` points. Returns how far, in metres."""
    rng, table = site.rng, site.table
    bank = max(depth * site.spread(0.05, 8), 0.05)
    is_oval = rng.random() < 0.3 and not spared.any()
    outwards = np.hypot(site.across, site.along * rng.uniform(0.4, 1)) if is_oval else np.abs(site.across)
    lowered = depth * np.clip((half_width + bank - outwards) / bank, 0, 1)
    table[:, Z] -= lowered * ~spared / site.voxel
    on_floor = (outwards < half_width) & ~spared
    if not is_wet or not on_floor.any():
        return lowered

    # Water is level, and returns anything from every pulse to hardly any. Only trees' crowns reach over it.
    surface = np.percentile((table[:, Z] - table[:, HEIGHT])[on_floor], 5)
    echoes = site.spread(0.002, 0.05 if spared.any() and rng.random() < 0.5 else 10)
    is_low = table[:, HEIGHT] * site.voxel < 0.5
    site.kept &= ~on_floor | (is_low & (rng.random(len(table)) < echoes))
    if rng.random() < 0.6:
        site.kept |= table[:, HEIGHT] * site.voxel > 3
    table[on_floor & ~is_low, Z] += depth / site.voxel
    (index,) = np.nonzero(on_floor & is_low & site.kept)
    site.gain, site.noise = site.spread(0.05, 1.5), site.spread(0.005, 0.08)
    site.colour = site.spread(0.12, 0.5) * rng.uniform((0.75, 0.95, 0.85), (1.05, 1.05, 1.3))
    site.colour = site.colour if rng.random() < 0.75 else None
    ripples = table[index, HEIGHT] - np.median(table[index, HEIGHT]) if len(index) else 0  # and the scanner's errors
    site.move(index, (surface - site.level + rng.uniform(0, 0.4) * np.ones(len(index)) * ripples) * site.voxel)
    table[index, HEIGHT] = table[index, Z] - surface
    if echoes < 0.5:  # far from its banks, such water is just like level ground in a sparse survey
        table[index[outwards[index] < half_width - _BANK_IN_VIEW * site.voxel], TARGET] = UNLABELLED
    return lowered


def water(site: Site) -> None:
    """A ditch, a canal or a pond. Some stay dry, so that a hollow alone is no sign of the unknown."""
    _valley(
        site, site.spread(0.5, 30), site.spread(0.1, 2.5), site.rng.random() < 0.85, np.zeros(len(site.table), bool)
    )


def paving(site: Site) -> None:
    """A square or a street, as smooth and level as water. It stays what its points were, so it is no unknown."""
    table = site.table
    index = site.near(site.spread(8, 40), site.spread(3, 25))
    index = index[table[index, TARGET] == site.anchor[TARGET]]
    index = index[np.abs(table[index, Z] - site.level) * site.voxel < 0.3]
    slope = site.rng.normal(0, 0.01, 2) * site.rng.integers(2)
    rise = (slope[0] * site.along[index] + slope[1] * site.across[index]) / site.voxel
    table[index, HEIGHT] = site.rng.normal(0, site.noise / 2, len(index))
    table[index, Z] = site.level + rise + table[index, HEIGHT]


def bridge(site: Site) -> None:
    """A deck from bank to bank, over water or a dry valley."""
    rng, table = site.rng, site.table
    half_span, half_width, is_wet = site.spread(2.5, 14), site.spread(1, 7), rng.random() < 0.65
    depth = site.spread(0.8, 6) if is_wet else site.spread(3, 15)
    on_deck = np.abs(site.along) < half_width
    lowered = _valley(site, half_span, depth, is_wet, on_deck)
    (index,) = np.nonzero(on_deck & (lowered > 0.3 * depth))
    heights = table[index, HEIGHT] * site.voxel
    site.kept[index], index = (heights < 0.5) | (heights > 3), index[heights < 0.5]
    table[on_deck & (lowered > 0) & (table[:, HEIGHT] * site.voxel < 0.5), TARGET] = (
        UNLABELLED  # where the road ends and the deck begins is anyone's guess
    )
    site.gain, site.speckle, site.colour, site.noise = site.spread(0.6, 1.6), 0, None, rng.uniform(0.01, 0.06)
    arch = rng.uniform(0, 0.12) * half_span
    site.move(index, arch * np.clip(1 - (site.across[index] / half_span) ** 2, 0, None))
    # The terrain passes under a deck only where the valley's floor gave echoes, and the deck is high enough.
    table[index, HEIGHT] = lowered[index] / site.voxel * (rng.random() < (0.5 if is_wet else 0.9))
    for side in (-half_width, half_width) if rng.random() < 0.6 else ():
        site.bars(np.array([(side, -half_span, arch + 1)]), np.array([(side, half_span, arch + 1)]), 0.1)


class Family(NamedTuple):
    build: Callable[[Site], None]
    chance: float  # against the other families. Small things need many, since each gives few voxels
    finest: float = 0.0  # metres: the voxel under which a crop could not hold it
    coarsest: float = np.inf  # and over which it would be a few stray points, as a tree is
    reshapes_ground: bool = False
    can_be_known: bool = True  # whether a class can claim it. Not if a mistake is likely, as of hedges for cars


# In the order of building, so that no large thing buries a small one.
FAMILIES = {
    "water": Family(water, 1, finest=_AERIAL, reshapes_ground=True, can_be_known=False),
    "paving": Family(paving, 1, finest=_AERIAL, reshapes_ground=True, can_be_known=False),
    "bridge": Family(bridge, 1.4, finest=_AERIAL, reshapes_ground=True),
    "house": Family(house, 2, finest=_AERIAL),
    "tank": Family(tank, 0.4, finest=_AERIAL, can_be_known=False),
    "tower": Family(tower, 0.6, finest=_AERIAL, coarsest=_SPARSE),
    "wire": Family(wire, 0.6, finest=_AERIAL, coarsest=_SPARSE),
    "tree": Family(tree, 2, finest=_OUTDOORS),
    "shrub": Family(shrub, 2, finest=_OUTDOORS),
    "vehicle": Family(vehicle, 3, finest=_OUTDOORS, coarsest=_SPARSE, can_be_known=False),
    "fence": Family(fence, 1.5, coarsest=_SPARSE),
    "pole": Family(pole, 2, coarsest=_SPARSE),
    "lump": Family(lump, 4, can_be_known=False),
}
