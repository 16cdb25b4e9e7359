"""Generated things that stand on the ground. Sizes are in metres, and span what such things measure anywhere."""

import numpy as np

from newfound.points.generated.site import Block, Site
from newfound.points.store import HEIGHT

_TOPS = ("gable", "hip", "shed", "dome")
_MOST_BLOCKS = 12  # of a house, since each costs a pass over its points
_MOST_LEAVES_IN_A_COLUMN = 7  # pulses. Each gives a voxel or two, and more would crowd the real ones out
AERIAL = 0.3  # metres: from this voxel on, a crop is 20 m wide and can hold a house


def lump(site: Site) -> None:
    """Any solid that the voxels can show, from a person to a container, and too low or narrow to be a house."""
    rng, blocks = site.rng, []
    length, height = site.spread(0.6, 7) * site.voxel, site.spread(0.8, 16) * site.voxel
    width = length * rng.uniform(0.25, 1)
    width, height = (min(width, 0.9), height) if rng.random() < 0.5 else (width, min(height, rng.uniform(0.5, 1.8)))
    for part in range(rng.integers(1, 4)):
        share = rng.uniform(0.3, 1, 3) if part else np.ones(3)
        rise = height * rng.uniform(0, 0.5) * rng.integers(2)
        centre = rng.uniform(-1, 1, 2) * (length, width) * part / 2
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
    for _wing in range(rng.integers(5)):
        half = length * rng.uniform(0.15, 0.7), width * rng.uniform(0.3, 1.2)
        centre, rise = rng.uniform(-1.2, 1.2, 2) * (length, width), min(pitch * half[1] * rng.integers(2), 7)
        blocks.append(Block(half, max(eaves * rng.uniform(0.2, 1.25), 2.2), rise, top, tuple(centre)))
    for _chimney in range(rng.poisson(length * width / 12 * rng.random())):
        u, v = rng.uniform(-0.9, 0.9, 2) * (length, width)
        over_roof = float(blocks[0].height(u, v)) + rng.uniform(0.2, 1.8)
        blocks.append(Block((site.spread(0.25, 1.8), site.spread(0.25, 1.2)), over_roof, centre=(u, v)))
    site.noise /= 2
    site.solid(blocks[:_MOST_BLOCKS], clears=True, lost=rng.uniform(0, 0.5) ** 2, ragged=site.spread(0.02, 0.5))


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
    tallest = 3 if site.voxel >= AERIAL else 9
    block = Block((site.spread(1.5, 15), site.spread(0.03, 0.25)), site.spread(0.7, tallest))
    site.solid([block], lost=site.rng.uniform(0, 0.4))
