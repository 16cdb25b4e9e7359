"""Joins pieces into objects across tiles and inputs, ranks them, and groups those that look alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from newfound.core.probe import Standardise
from newfound.core.source import Source
from newfound.findings.notes import NotedPiece, open_notes
from newfound.findings.pieces import SPECK
from newfound.model.model import Model
from newfound.prediction.neighbours import adjoining
from newfound.prediction.task import Task

_CONVINCING = 200  # elements; an object this small is credited with half of its score above the threshold
_GROUP_WIDTH = 0.6  # against the usual distance between two elements of one known class
_MOST_COMPARED = 2000  # objects; linkage takes the square of their number in time and memory


@dataclass
class Piece:
    source: Source
    tile: int
    number: int


@dataclass
class Found:
    source: Source  # that holds most of it
    outline: shapely.Geometry  # in that input's coordinates
    score: float
    size: float
    z_min: float | None
    z_max: float | None
    closest_class: str
    pieces: list[Piece]
    group: int = 0


@dataclass
class _Part:
    place: int  # of its input
    tile: int
    piece: NotedPiece


def find_objects(model: Model, tasks: Sequence[Task]) -> list[Found]:
    """Strangest first, with groups numbered in the same order."""
    parts = []
    for place, task in enumerate(tasks):
        with open_notes(task.notes) as notes:
            parts += [_Part(place, tile, piece) for tile, piece in notes.pieces()]
    objects: dict[int, list[_Part]] = {}
    for label, part in zip(_join(parts, tasks), parts, strict=True):
        objects.setdefault(label, []).append(part)
    described = [_describe(own, tasks, model) for own in objects.values() if sum(p.piece.count for p in own) >= SPECK]
    described.sort(key=lambda pair: -pair[0].score)
    numbers: dict[int, int] = {}
    for (found, _), group in zip(described, _group(np.array([look for _, look in described]), model), strict=True):
        found.group = numbers.setdefault(group, len(numbers) + 1)
    return [found for found, _ in described]


def _join(parts: list[_Part], tasks: Sequence[Task]) -> np.ndarray:
    """Pieces are one object if a border has cut them, and they meet in plan and in height."""
    extents = [task.extent for task in tasks]
    beside = adjoining(extents, [2 * extent.step[0] * bool(extent.crs) for extent in extents])
    cut: list[list[int]] = [[] for _ in tasks]
    for number, part in enumerate(parts):
        if part.piece.is_cut:
            cut[part.place].append(number)
    links = []
    for place, own in enumerate(cut):
        near = [number for other in (place, *beside[place]) for number in cut[other]]
        tree, slack = shapely.STRtree([parts[number].piece.outline for number in near]), extents[place].step[2]
        for i, j in tree.query([parts[number].piece.outline for number in own], "intersects").T if own else ():
            a, b = parts[own[i]], parts[near[j]]
            apart = a.place != b.place or a.tile != b.tile
            if apart and max(a.piece.z_min, b.piece.z_min) - min(a.piece.z_max, b.piece.z_max) <= slack:
                links.append((own[i], near[j]))
    ends = np.array(links, int).reshape(-1, 2).T
    return connected_components(coo_array((np.ones(len(links)), tuple(ends)), (len(parts),) * 2), directed=False)[1]


def _describe(parts: list[_Part], tasks: Sequence[Task], model: Model) -> tuple[Found, np.ndarray]:
    count = sum(part.piece.count for part in parts)
    main = tasks[max(parts, key=lambda part: part.piece.count).place]
    outline = shapely.union_all([part.piece.outline for part in parts])
    if outline.geom_type != "Polygon":
        outline = shapely.concave_hull(outline.segmentize(main.extent.step[0]), 0.1)
    limit, has_height = main.options.threshold, model.kind.has_heights
    votes = sum(part.piece.votes for part in parts)
    found = Found(
        source=main.source,
        outline=outline,
        score=limit + (sum(part.piece.score for part in parts) - limit * count) / (count + _CONVINCING),
        size=sum(part.piece.columns * tasks[part.place].extent.area for part in parts),
        z_min=min(part.piece.z_min for part in parts) if has_height else None,
        z_max=max(part.piece.z_max for part in parts) if has_height else None,
        closest_class=model.classes[int(np.argmax(votes))].name,
        pieces=[Piece(tasks[p.place].source, p.tile, p.piece.number) for p in parts],
    )
    return found, np.sum([part.piece.look for part in parts], axis=0) / count


def _group(vectors: np.ndarray, model: Model) -> np.ndarray:
    """Average linkage, cut where objects differ about as much as one known class does within itself.

    Objects are compared without learned features, in which all unknowns look alike. Beyond the strangest few
    thousand, an object joins the group of the nearest of those.
    """
    from scipy.cluster.hierarchy import fcluster, linkage
    from sklearn.metrics import pairwise_distances_argmin

    if len(vectors) < 2:
        return np.zeros(len(vectors), int)
    known, labels = Standardise().fit(model.bank.train.label_free), model.bank.train["labels"]
    usual = np.mean(
        [float((2 * known[labels == label].var(0, correction=0).sum()).sqrt()) for label in labels.unique()]
    )
    leading = vectors[:_MOST_COMPARED]
    groups = fcluster(linkage(leading, "average"), _GROUP_WIDTH * usual, "distance")
    return groups[pairwise_distances_argmin(vectors, leading)]
