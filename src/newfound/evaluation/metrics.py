"""Metrics from counts and histograms, so that a split of any size is scored in the same memory."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from newfound.core.results import ResultChunk
from newfound.scoring.calibration import DROPPED_BITS

# There is a bin for each value that a written score can have, from 2^-24 to 2^24.
_FIRST_BIN, _LAST_BIN = (int(np.float32(2.0**power).view(np.int32)) >> DROPPED_BITS for power in (-24, 24))
BINS = _LAST_BIN - _FIRST_BIN + 1


def bins(scores: np.ndarray) -> np.ndarray:
    return (np.ascontiguousarray(scores, np.float32).view(np.int32) >> DROPPED_BITS).clip(
        _FIRST_BIN, _LAST_BIN
    ) - _FIRST_BIN


@dataclass
class Ranking:
    """How well scores put unknown elements above known ones."""

    unknown: np.ndarray  # counts in each bin
    known: np.ndarray

    def curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """False-alarm rate, recall and precision, from the highest threshold down."""
        used = (self.unknown + self.known)[::-1] > 0
        hits, alarms = (np.cumsum(counts[::-1][used]) for counts in (self.unknown, self.known))
        return alarms / alarms[-1], hits / hits[-1], hits / (hits + alarms)

    def above(self, threshold: float) -> tuple[int, int]:
        """How many unknown elements score above the threshold, and how many known ones."""
        first = bins(np.array([threshold]))[0] + 1
        return int(self.unknown[first:].sum()), int(self.known[first:].sum())

    def figures(self) -> dict[str, float] | None:
        if not self.unknown.any() or not self.known.any():
            return None
        alarms, recall, precision = self.curve()
        return {
            "auroc": float(np.trapezoid(np.append(0, recall), np.append(0, alarms))),
            "average_precision": float(np.diff(recall, prepend=0) @ precision),
            "fpr_at_95": float(alarms[np.searchsorted(recall, 0.95)]),
        }


class Tally:
    """Counts for true classes, of which the first `known` are the model's."""

    def __init__(self, classes: int, known: int, threshold: float) -> None:
        self.known, self.threshold = known, threshold
        self.counts = np.zeros((classes, known, 2), np.int64)  # by truth, closest class and whether flagged
        self.histograms: dict[int, np.ndarray] = {}

    def add(self, chunk: ResultChunk) -> None:
        assert chunk.targets is not None
        counted = chunk.answered & (chunk.targets >= 0)
        truth, score = chunk.targets[counted].astype(np.int32), chunk.score[counted]
        cells = (truth * self.known + chunk.closest[counted]) * 2 + (score > self.threshold)
        found = np.bincount(cells, minlength=self.counts.size).reshape(self.counts.shape)
        self.counts += found
        for label in np.flatnonzero(found.any(axis=(1, 2))).tolist():
            self.histograms[label] = self.histograms.get(label, 0) + np.bincount(
                bins(score[truth == label]), minlength=BINS
            )

    def merge(self, other: Tally) -> None:
        self.counts += other.counts
        for label, histogram in other.histograms.items():
            self.histograms[label] = self.histograms.get(label, 0) + histogram

    def ranking(self, only: Collection[int] | None = None) -> Ranking:
        """Some unknown classes, or all of them, against the known classes."""
        unknown = [h for label, h in self.histograms.items() if label >= self.known and (only is None or label in only)]
        known = [h for label, h in self.histograms.items() if label < self.known]
        return Ranking(sum(unknown, np.zeros(BINS, np.int64)), sum(known, np.zeros(BINS, np.int64)))

    def flagged(self, labels: int | slice) -> float | None:
        """The share of these classes' elements that are called unknown."""
        counts = self.counts[labels]
        return float(counts[..., 1].sum() / counts.sum()) if counts.any() else None

    def confusion(self) -> np.ndarray:
        """True classes against predicted ones, with unknown as the last column."""
        return np.column_stack([self.counts[..., 0], self.counts[..., 1].sum(axis=1)])

    def iou(self, with_unknown: bool = False) -> list[float | None]:
        """Of the closest known class. PDF's convention counts unknown elements against the class they are given."""
        return iou(self.counts[: None if with_unknown else self.known].sum(axis=2))

    def open_iou(self) -> list[float | None]:
        """With rejection; the last entry is that of all unknown classes together."""
        confusion = self.confusion()
        return iou(np.vstack([confusion[: self.known], confusion[self.known :].sum(axis=0)]))


def iou(confusion: np.ndarray) -> list[float | None]:
    """For each column. A class that the truth does not hold has none."""
    hits, truth = np.diag(confusion), confusion.sum(axis=1)[: confusion.shape[1]]
    unions = truth + confusion.sum(axis=0) - hits
    return [float(hit / union) if count else None for hit, union, count in zip(hits, unions, truth, strict=True)]


def mean(values: list[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None
