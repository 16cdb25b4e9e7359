"""Watches a prediction, and notes the connected pieces of flagged elements in each tile."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import shapely
import torch

from newfound.core.backbone import Output
from newfound.core.extent import Extent
from newfound.core.files import digest
from newfound.core.graph import components
from newfound.core.probe import Standardise
from newfound.core.results import Placement, SceneResult
from newfound.core.samples import Samples
from newfound.core.scene import Scene
from newfound.findings import runs
from newfound.findings.notes import SCHEMA, Elements, Photo
from newfound.model.model import Model, Watcher
from newfound.prediction.task import Task

SPECK = 24  # elements; an object of fewer is dropped
_OVERVIEW = 30_000  # elements of each tile


@contextmanager
def note_pieces(model: Model, task: Task, path: Path) -> Iterator[Watcher]:
    standardise, lock = Standardise(), threading.Lock()
    standardise.fit(model.bank.train.label_free)
    with closing(sqlite3.connect(path, check_same_thread=False)) as notes:
        notes.executescript(SCHEMA)

        def watch(scene: Scene, output: Output, result: SceneResult, placement: Placement) -> None:
            own, xyz = placement.own, placement.xyz()
            if not own.any():
                return
            piece, is_cut = _pieces(scene, result.score > task.options.threshold, own, xyz, task.extent)
            elements = Elements(xyz, placement.appearance(), result.closest, result.score, piece)
            rows = []
            if len(is_cut):
                (chosen,) = np.nonzero(piece >= 0)
                with torch.inference_mode():
                    look = standardise(
                        Samples.take(scene, output, torch.from_numpy(chosen).to(model.device)).cpu().label_free
                    )
                numbers, owners = placement.members(piece >= 0)
                for number, (inside, members) in enumerate(
                    zip(_split(piece[chosen]), _split(piece[owners]), strict=False)
                ):
                    part = elements[chosen[inside]]
                    columns, outline = _outline(part.xyz[:, :2], task.extent)
                    votes = np.bincount(part.closest, minlength=len(model.classes)).astype("<i8")
                    sums = (
                        float(part.score.sum(dtype=np.float64)),
                        part.xyz[:, 2].min(),
                        part.xyz[:, 2].max(),
                        bool(is_cut[number]),
                    )
                    blobs = (
                        votes.tobytes(),
                        look.numpy()[inside].sum(axis=0).tobytes(),
                        outline.wkb,
                        runs.pack(numbers[members]),
                    )
                    rows.append((number, len(inside), columns, *sums, *blobs))
            kept = elements[own]
            overview = kept[np.random.default_rng(0).permutation(len(kept.xyz))[:_OVERVIEW]].packed()
            photo = Photo(*placement.photo()).packed() if placement.photo and rows else None
            tile = (
                *kept.xyz[:, :2].min(axis=0),
                *kept.xyz[:, :2].max(axis=0),
                overview,
                kept.packed() if rows else None,
                photo,
            )
            key = int.from_bytes(bytes.fromhex(digest(tile[:4]))[:6])  # the same in whatever order tiles finish
            with lock:
                notes.execute("INSERT INTO tiles VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (key, *tile))
                notes.executemany(f"INSERT INTO pieces VALUES ({key}{', ?' * 11})", rows)

        yield watch
        notes.commit()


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
        margin = 2 * np.array(extent.step[:2])
        at_edge |= ((xyz[:, :2] < extent.bounds[:2] + margin) | (xyz[:, :2] > extent.bounds[2:] - margin)).any(axis=1)
    sizes, is_cut = np.bincount(found, flagged & own), np.bincount(found, at_edge) > 0
    kept = (sizes >= SPECK) | ((sizes >= 2) & is_cut)
    return np.where(kept[found] & own, np.cumsum(kept)[found] - 1, -1), is_cut[kept]


def _split(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each label from 0 up."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])


def _outline(xy: np.ndarray, extent: Extent) -> tuple[int, shapely.Geometry]:
    """How many columns the elements fill, and a shape round them."""
    corner, step = xy.min(axis=0), np.array(extent.step[:2])
    x, y = np.rint((xy - corner) / step).astype(np.int64).T
    width = x.max() + 2
    cells = np.unique(y * width + x)
    first, last = cells[np.diff(cells, prepend=-2) > 1], cells[np.diff(cells, append=cells[-1] + 2) > 1]
    rows = shapely.box(first % width - 1, first // width - 1, last % width + 1, first // width + 1)
    outline = shapely.union_all(rows).simplify(0.45)
    return len(cells), shapely.transform(outline, lambda points: points * step + corner)
