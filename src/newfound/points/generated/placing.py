"""Which generated things a crop gets, and under which label."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from newfound.points.generated.families import FAMILIES
from newfound.points.generated.site import Site
from newfound.points.spec import PointSpec
from newfound.points.store import X, Y

_THINGS = 5  # in a crop. They then cover a tenth to a fifth of it
_DENSITY_CELL = 4  # voxels
_FEWEST_POINTS = 50  # of a crop that is given any


def families_at(voxel: float) -> list[str]:
    return [name for name, family in FAMILIES.items() if family.finest <= voxel <= family.coarsest]


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=list(FAMILIES).index)


def draw_families(names: Sequence[str], rng: np.random.Generator) -> list[str]:
    """At most one reshapes the ground."""
    chances = np.array([FAMILIES[name].chance for name in names])
    drawn = rng.choice(names, _THINGS, p=chances / chances.sum()).tolist()
    valleys = [name for name in drawn if FAMILIES[name].reshapes_ground]
    return in_order(valleys[:1] + [name for name in drawn if name not in valleys])


def add_things(
    table: np.ndarray,
    names: Sequence[str],
    labels: Mapping[str, int],
    spec: PointSpec,
    size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """One thing of each named family, with that family's label."""
    cells = (table[:, X] // _DENSITY_CELL * 1024 + table[:, Y] // _DENSITY_CELL).astype(np.int32)
    counts = np.bincount(cells - cells.min(initial=0))
    for name in names:
        if len(table) >= _FEWEST_POINTS:
            density = float(np.median(counts[counts > 0])) / (_DENSITY_CELL * spec.voxel) ** 2
            site = Site(table, spec, density, labels[name], rng)
            FAMILIES[name].build(site)
            table = finished if len(finished := site.finished(size)) >= _FEWEST_POINTS else table
    return table
