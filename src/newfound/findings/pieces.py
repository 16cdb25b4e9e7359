"""Watches a prediction, and notes the connected pieces of flagged elements in each tile."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely
import torch

from newfound.core.backbone import Output
from newfound.core.extent import Extent
from newfound.core.graph import components
from newfound.core.probe import Standardise
from newfound.core.results import Placement, SceneResult
from newfound.core.samples import Samples
from newfound.core.scene import Scene
from newfound.findings import runs
from newfound.findings.notes import Elements, NotedPiece, Photo, create_notes
from newfound.model.model import Model, Watcher
from newfound.prediction.task import Task

SPECK = 24  # elements; an object of fewer is dropped, since noise makes many and a person cannot name one
_EDGE = 2  # element widths; a piece this near an input's bounds may go on in the next input
_SIMPLIFIED = 0.45  # element widths; under a half, so that an outline never cuts off an element


@contextmanager
def note_pieces(model: Model, task: Task, path: Path) -> Iterator[Watcher]:
    standardise = Standardise()
    standardise.fit(model.bank.train.label_free)

    def looks_of(scene: Scene, output: Output, chosen: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            samples = Samples.take(scene, output, torch.from_numpy(chosen).to(model.device))
            return standardise(samples.cpu().label_free).numpy()

    def watch(scene: Scene, output: Output, result: SceneResult, placement: Placement) -> None:
        own = placement.own
        if not own.any():
            return
        xyz = placement.xyz()
        piece, is_cut = _pieces(scene, result.score > task.options.threshold, own, xyz, task.extent)
        elements = Elements(xyz, placement.appearance(), result.closest, result.score, piece)
        if not len(is_cut):
            notes.add_tile(elements[own], [])
            return
        (flagged,) = np.nonzero(piece >= 0)
        looks = looks_of(scene, output, flagged)
        members, owners = placement.members(piece >= 0)  # points or pixels, and the element of each
        noted = []
        for number, (inside, theirs) in enumerate(zip(_split(piece[flagged]), _split(piece[owners]), strict=False)):
            part = elements[flagged[inside]]
            described = _describe(part, looks[inside], bool(is_cut[number]), len(model.classes), task.extent)
            noted.append((described, runs.pack(members[theirs])))
        notes.add_tile(elements[own], noted, Photo(*placement.photo()) if placement.photo else None)

    with create_notes(path) as notes:
        yield watch


def _describe(part: Elements, looks: np.ndarray, is_cut: bool, classes: int, extent: Extent) -> NotedPiece:
    columns, outline = _outline(part.xyz[:, :2], extent)
    return NotedPiece(
        number=int(part.piece[0]),
        count=len(part.xyz),
        columns=columns,
        score=float(part.score.sum(dtype=np.float64)),
        z_min=part.xyz[:, 2].min(),
        z_max=part.xyz[:, 2].max(),
        is_cut=is_cut,
        votes=np.bincount(part.closest, minlength=classes),
        look=looks.sum(axis=0),
        outline=outline,
    )


def _pieces(
    scene: Scene, flagged: np.ndarray, own: np.ndarray, xyz: np.ndarray, extent: Extent
) -> tuple[np.ndarray, np.ndarray]:
    """Each own element's piece or -1, and whether each piece may go on in another tile or input."""
    flagged = flagged & scene.valid.cpu().numpy()
    if not (flagged & own).any():
        return np.full(len(own), -1), np.zeros(0, bool)
    neighbours = scene.neighbours()
    found = components(neighbours, flagged[neighbours] & flagged[:, None])
    at_edge = ~own | ~own[neighbours].all(axis=1)
    if extent.bounds:
        margin = _EDGE * np.array(extent.step[:2])
        at_edge |= ((xyz[:, :2] < extent.bounds[:2] + margin) | (xyz[:, :2] > extent.bounds[2:] - margin)).any(axis=1)
    sizes, is_cut = np.bincount(found, flagged & own), np.bincount(found, at_edge) > 0
    kept = (sizes >= SPECK) | ((sizes >= 2) & is_cut)  # a cut speck may be the rim of something large
    return np.where(kept[found] & own, np.cumsum(kept)[found] - 1, -1), is_cut[kept]


def _split(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each label from 0 up."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def _outline(xy: np.ndarray, extent: Extent) -> tuple[int, shapely.Geometry]:
    """How many columns the elements fill, and a shape round them."""
    corner, step = xy.min(axis=0), np.array(extent.step[:2])
    x, y = np.rint((xy - corner) / step).astype(np.int64).T
    width = x.max() + 2  # an empty column ends each row, so that no run goes on in the next
    cells = np.unique(y * width + x)
    # Each run of cells along a row becomes one box, which reaches to the middle of the cells round it.
    first, last = cells[np.diff(cells, prepend=-2) > 1], cells[np.diff(cells, append=cells[-1] + 2) > 1]
    rows = shapely.box(first % width - 1, first // width - 1, last % width + 1, first // width + 1)
    outline = shapely.union_all(rows).simplify(_SIMPLIFIED)
    return len(cells), shapely.transform(outline, lambda points: points * step + corner)
