"""Which inputs adjoin, and so lie in each other's halo."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from newfound.core.extent import Extent
from newfound.core.files import digest
from newfound.core.identity import fingerprint
from newfound.core.kind import Kind
from newfound.core.source import Source

_MOST_OVERLAP = 0.25  # files that share more of their area are two surveys of one place, not neighbours


@cache
def same_crs(first: str | None, second: str | None) -> bool:
    if first is None or second is None or first == second:
        return first == second
    import pyproj

    return pyproj.CRS(first).equals(second, ignore_axis_order=True)


def adjoining(extents: Sequence[Extent], reaches: Sequence[float]) -> list[list[int]]:
    """For each input, the others in its coordinate system that lie within its reach without covering it."""
    boxes = np.array([extent.bounds or (np.nan,) * 4 for extent in extents]).reshape(-1, 4)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    found = []
    for place, (extent, box, reach) in enumerate(zip(extents, boxes, reaches, strict=True)):
        shared = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
        apart = shared.clip(0).prod(axis=1) < _MOST_OVERLAP * np.minimum(areas, areas[place])
        near = np.flatnonzero((shared > -reach).all(axis=1) & apart).tolist() if reach else ()
        found.append([other for other in near if same_crs(extent.crs, extents[other].crs)])
    return found


def neighbours_of(kind: Kind, sources: Sequence[Source], extents: Sequence[Extent]) -> list[list[Source]]:
    return [[sources[other] for other in near] for near in adjoining(extents, [kind.reach(item) for item in extents])]


def halo_path(kind: Kind, source: Source, folder: Path) -> Path:
    return folder / f"{digest(fingerprint(source), kind.spec)}.npz"
