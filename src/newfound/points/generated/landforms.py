"""Generated things that reshape the ground: water, bridges and paving. Sizes are in metres."""

import numpy as np

from newfound.core.classes import UNLABELLED
from newfound.points.generated.site import Site
from newfound.points.store import HEIGHT, TARGET, Z

_LOW, _OVERHANGING = 0.5, 3.0  # heights under which a point becomes water or deck, and over which it may be a crown
_BANK_IN_VIEW = 12  # voxels


def water(site: Site) -> None:
    """A ditch, a canal or a pond. Some stay dry, so that a hollow alone is no sign of the unknown."""
    half_width, depth, is_wet = site.spread(0.5, 30), site.spread(0.1, 2.5), site.rng.random() < 0.85
    _valley(site, half_width, depth, is_wet, on_deck=np.zeros(len(site.table), bool))


def bridge(site: Site) -> None:
    """A deck from bank to bank, over water or a dry valley."""
    rng, table = site.rng, site.table
    half_span, half_width, is_wet = site.spread(2.5, 14), site.spread(1, 7), rng.random() < 0.65
    depth = site.spread(0.8, 6) if is_wet else site.spread(3, 15)
    on_deck = np.abs(site.along) < half_width
    lowered = _valley(site, half_span, depth, is_wet, on_deck)

    heights, over_valley = table[:, HEIGHT] * site.voxel, on_deck & (lowered > 0.3 * depth)
    site.kept[over_valley] = ((heights < _LOW) | (heights > _OVERHANGING))[over_valley]
    table[on_deck & (lowered > 0) & (heights < _LOW), TARGET] = UNLABELLED  # where the road ends is anyone's guess
    (deck,) = np.nonzero(over_valley & (heights < _LOW))
    site.gain, site.speckle, site.colour, site.noise = site.spread(0.6, 1.6), 0, None, rng.uniform(0.01, 0.06)
    arch = rng.uniform(0, 0.12) * half_span
    site.move(deck, arch * np.clip(1 - (site.across[deck] / half_span) ** 2, 0, None))
    # The terrain passes under a deck only where the valley's floor gave echoes, and the deck is high enough.
    table[deck, HEIGHT] = lowered[deck] / site.voxel * (rng.random() < (0.5 if is_wet else 0.9))
    for railing in (-half_width, half_width) if rng.random() < 0.6 else ():
        site.bars(np.array([(railing, -half_span, arch + 1)]), np.array([(railing, half_span, arch + 1)]), 0.1)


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


def _valley(site: Site, half_width: float, depth: float, is_wet: bool, on_deck: np.ndarray) -> np.ndarray:
    """Lower a strip or an oval of the crop, but for the points on a deck. Returns how far, deck or not."""
    rng, bank = site.rng, max(depth * site.spread(0.05, 8), 0.05)
    is_oval = rng.random() < 0.3 and not on_deck.any()
    outwards = np.hypot(site.across, site.along * rng.uniform(0.4, 1)) if is_oval else np.abs(site.across)
    lowered = depth * np.clip((half_width + bank - outwards) / bank, 0, 1)
    site.table[:, Z] -= lowered * ~on_deck / site.voxel
    on_floor = (outwards < half_width) & ~on_deck
    if is_wet and on_floor.any():
        # Water returns anything from every pulse to hardly any. Half of the bridges cross such dark water.
        echoes = site.spread(0.002, 0.05 if on_deck.any() and rng.random() < 0.5 else 10)
        flooded = _flood(site, on_floor, depth, echoes)
        if echoes < 0.5:  # far from its banks, it is then just like level ground in a sparse survey
            site.table[flooded[outwards[flooded] < half_width - _BANK_IN_VIEW * site.voxel], TARGET] = UNLABELLED
    return lowered


def _flood(site: Site, on_floor: np.ndarray, depth: float, echoes: float) -> np.ndarray:
    """Put the share `echoes` of a valley's floor on one level. Returns those points."""
    rng, table = site.rng, site.table
    surface = np.percentile((table[:, Z] - table[:, HEIGHT])[on_floor], 5)
    is_low = table[:, HEIGHT] * site.voxel < _LOW
    site.kept &= ~on_floor | (is_low & (rng.random(len(table)) < echoes))
    if rng.random() < 0.6:
        site.kept |= table[:, HEIGHT] * site.voxel > _OVERHANGING
    table[on_floor & ~is_low, Z] += depth / site.voxel  # crowns stay at their banks' height

    (index,) = np.nonzero(on_floor & is_low & site.kept)
    site.gain, site.noise = site.spread(0.05, 1.5), site.spread(0.005, 0.08)
    bluish = site.spread(0.12, 0.5) * rng.uniform((0.75, 0.95, 0.85), (1.05, 1.05, 1.3))
    site.colour = bluish if rng.random() < 0.75 else None
    # What is left of the ground's own relief stands for ripples, and for the scanner's errors.
    relief = table[index, HEIGHT] - (np.median(table[index, HEIGHT]) if len(index) else 0)
    site.move(index, (surface - site.level + rng.uniform(0, 0.4) * relief.astype(float)) * site.voxel)
    table[index, HEIGHT] = table[index, Z] - surface
    return index
