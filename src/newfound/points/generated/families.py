"""The families of generated things, and where each serves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from newfound.points.generated import landforms, things
from newfound.points.generated.site import Site
from newfound.points.generated.things import AERIAL

_OUTDOORS = 0.07  # metres: from this voxel on, a crop is 4.5 m wide and can hold a car
_SPARSE = 1.0  # the voxel for 1.5 points/m²


class Family(NamedTuple):
    build: Callable[[Site], None]
    chance: float  # against the other families. Small things need many, since each gives few voxels
    finest: float = 0.0  # metres: the voxel under which a crop could not hold it
    coarsest: float = np.inf  # and over which it would be a few stray points, as a tree is
    reshapes_ground: bool = False
    can_be_known: bool = True  # whether a class can claim it. Not if a mistake is likely, as of hedges for cars


# In the order of building, so that no large thing buries a small one.
FAMILIES = {
    "water": Family(landforms.water, 1, finest=AERIAL, reshapes_ground=True, can_be_known=False),
    "paving": Family(landforms.paving, 1, finest=AERIAL, reshapes_ground=True, can_be_known=False),
    "bridge": Family(landforms.bridge, 1.4, finest=AERIAL, reshapes_ground=True),
    "house": Family(things.house, 2, finest=AERIAL),
    "tank": Family(things.tank, 0.4, finest=AERIAL, can_be_known=False),
    "tower": Family(things.tower, 0.6, finest=AERIAL, coarsest=_SPARSE),
    "wire": Family(things.wire, 0.6, finest=AERIAL, coarsest=_SPARSE),
    "tree": Family(things.tree, 2, finest=_OUTDOORS),
    "shrub": Family(things.shrub, 2, finest=_OUTDOORS),
    "vehicle": Family(things.vehicle, 3, finest=_OUTDOORS, coarsest=_SPARSE, can_be_known=False),
    "fence": Family(things.fence, 1.5, coarsest=_SPARSE),
    "pole": Family(things.pole, 2, coarsest=_SPARSE),
    "lump": Family(things.lump, 4, can_be_known=False),
}
