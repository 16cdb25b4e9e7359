"""Scoring a model on a split, per original point or pixel."""

import tempfile
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from newfound.core.backbone import Output
from newfound.core.classes import OTHER, Class, Labelling
from newfound.core.compute import seeded
from newfound.core.console import progress
from newfound.core.crops import UNCHANGED
from newfound.core.errors import NewfoundError
from newfound.core.graph import components
from newfound.core.results import Placement, ResultChunk, SceneResult
from newfound.core.scene import Scene
from newfound.core.source import Source
from newfound.datasets.dataset import Dataset
from newfound.detectors.base import Detector, Explanation
from newfound.evaluation.metrics import Tally, mean
from newfound.evaluation.pictures import TopView, class_colours, png, score_colours
from newfound.evaluation.provenance import select_labels
from newfound.model.model import Model
from newfound.prediction.neighbours import halo_path, neighbours_of
from newfound.scoring.calibration import threshold
from newfound.training.sampling import balanced

PICTURE_SIZE = 440
_PICTURED_ELEMENTS = 300_000
_EXPLAINED_BATCHES = 12
_SPECK = 16  # elements


@dataclass
class Evaluation:
    figures: dict[str, Any]
    classes: tuple[Class, ...]  # the model's, then those unknown to it
    tally: Tally
    views: dict[str, dict[str, bytes]] = field(default_factory=dict)  # pictures of some files, by name
    explanation: Explanation = field(default_factory=Explanation)


class _Preview:
    """A bounded sample of one input for pictures, and how fragmented its flagged elements are."""

    def __init__(self, count: int, limit: float, pictures: bool, fragments: bool) -> None:
        self.share = min(1.0, _PICTURED_ELEMENTS / max(count, 1)) * pictures
        self.limit, self.fragments = limit, fragments
        self.looks: list[tuple[np.ndarray, ...]] = []
        self.results: list[tuple[np.ndarray, ...]] = []
        self.flagged = self.in_specks = 0
        self._rng, self._lock = np.random.default_rng(0), threading.Lock()

    def __call__(self, scene: Scene, output: Output, result: SceneResult, placement: Placement) -> None:
        with self._lock:
            if self.share:
                chosen = placement.own & (self._rng.random(len(scene)) < 16 * self.share)
                self.looks.append((placement.xyz()[chosen], placement.appearance()[chosen]))
            if self.fragments:
                flagged, neighbours = result.score > self.limit, scene.neighbours()
                pieces = components(neighbours, flagged[neighbours] & flagged[:, None])
                self.flagged += int((flagged & placement.own).sum())
                self.in_specks += int((flagged & placement.own & (np.bincount(pieces)[pieces] < _SPECK)).sum())

    def add(self, chunk: ResultChunk) -> None:
        if self.share and chunk.targets is not None:
            index = np.flatnonzero(chunk.answered.ravel() & (self._rng.random(chunk.score.size) < self.share))
            self.results.append(
                (chunk.xyz(index), *(part.flat[index] for part in (chunk.targets, chunk.closest, chunk.score)))
            )

    def pictures(self, classes: Sequence[Class], known: int, aspect: float) -> dict[str, bytes]:
        if not sum(len(result[0]) for result in self.results):
            return {}
        xyz, truth, closest, score = map(np.concatenate, zip(*self.results, strict=True))
        where, appearance = map(np.concatenate, zip(*self.looks, strict=True))
        view, colours = (TopView(xyz, PICTURE_SIZE, aspect), class_colours(classes[:known], len(classes) - known + 1))
        return {
            "input": png(TopView(where, PICTURE_SIZE, aspect).paint(appearance)),
            "truth": png(view.paint(colours[truth])),
            "prediction": png(view.paint(colours[np.where(score > self.limit, known, closest)])),
            "score": png(view.paint(score_colours(score, self.limit))),
        }


def evaluate(
    model: Model, dataset: Dataset, split: str, false_alarms: float, pictures: int = 0, fragments: bool = False
) -> Evaluation:
    """`pictures` is how many files to draw."""
    selection = select_labels(model, dataset, split, set_aside=dataset.is_folder and split != "train")
    sources, classes = selection.sources, selection.classes
    known, limit = len(model.classes), threshold(false_alarms)
    extents = [model.extent(source) for source in sources]
    for source in sources:
        model.check(source)
    pictured = set(np.linspace(0, len(sources) - 1, pictures).round().astype(int).tolist())
    total, files, views, speck_counts = Tally(len(classes), known, limit), {}, {}, []
    with tempfile.TemporaryDirectory() as folder, progress("Evaluating", len(sources)) as advance:
        for place, near in enumerate(neighbours_of(model.kind, sources, extents)):
            source, extent, halos = sources[place], extents[place], []
            for other in near:
                halos.append(halo_path(model.kind, other, Path(folder)))
                if not halos[-1].exists():
                    model.kind.write_halo(other, halos[-1])
            tally = Tally(len(classes), known, limit)
            preview = _Preview(int(np.prod(extent.shape)), limit, place in pictured, fragments)
            labelling = selection.labellings[place]
            for chunk in model.chunks(source, preview, labelling=labelling, halos=halos, advance=advance):
                tally.add(chunk)
                preview.add(chunk)
            total.merge(tally)
            files[source.name] = _figures(tally)
            speck_counts.append((preview.in_specks, preview.flagged))
            if drawn := preview.pictures(classes, known, extent.step[1] / extent.step[0]):
                views[source.name] = drawn
    if not total.counts.any():
        raise NewfoundError(
            f"{dataset.name}: nothing in its {split} split has a listed class; check [classes] against the labels"
        )

    counts, iou = total.counts.sum(axis=(1, 2)).tolist(), total.iou()
    scenes = [figures["unknown"] for figures in files.values() if figures["unknown"]]
    figures = {
        "split": selection.split,
        "measured_on": selection.description,
        "detector": model.card.settings.detector,
        "hidden_as": model.card.settings.hidden_as,
        "exhaustive": model.card.exhaustive,
        "false_alarm_setting": false_alarms,
        "threshold": limit,
        **_figures(total),
        "open_miou": mean(total.open_iou()),
        "miou_counting_unknown": mean(total.iou(with_unknown=True)),
        "unknown_iou": total.open_iou()[-1],
        "unknown_per_scene_mean": {key: mean([scene[key] for scene in scenes]) for key in scenes[0]}
        if scenes
        else None,
        "classes": {
            item.name: {"count": counts[label], "iou": iou[label], "false_alarms": total.flagged(label)}
            for label, item in enumerate(model.classes)
        },
        "unknown_classes": {
            item.name: {
                "count": counts[label],
                "recall": total.flagged(label),
                **(total.ranking([label]).figures() or {}),
            }
            for label, item in enumerate(classes)
            if label >= known and counts[label]
        },
        "files": files,
    }
    if fragments:
        figures["fragmentation"] = sum(pair[0] for pair in speck_counts) / max(sum(pair[1] for pair in speck_counts), 1)
    explanation = _explain(model, sources, Labelling.of(dataset.named_as(model.classes).classes, model.classes, OTHER))
    return Evaluation(figures | {"diagnostics": explanation.figures}, classes, total, views, explanation)


def _figures(tally: Tally) -> dict[str, Any]:
    return {
        "count": int(tally.counts.sum()),
        "miou": mean(tally.iou()),
        "false_alarms": tally.flagged(slice(tally.known)),
        "recall": tally.flagged(slice(tally.known, None)),
        "unknown": tally.ranking().figures(),
    }


def _explain(model: Model, sources: Sequence[Source], labelling: Labelling) -> Explanation:
    detector = model.ready.detector
    if type(detector).explain is Detector.explain:
        return Explanation()
    rng = np.random.default_rng(0)
    with closing(model.kind.crops(sources, labelling, None)) as crops, torch.inference_mode(), seeded(0):
        draw = balanced(crops, 4, changes=UNCHANGED)
        batches = [model.run(draw(rng))[:2] for _ in range(_EXPLAINED_BATCHES)]
        return detector.explain(batches, [item.name for item in model.classes])
