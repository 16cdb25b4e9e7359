"""Gives every detector's score one meaning: -log10 of the share of known elements that score as high."""

from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel

from newfound.core.errors import NewfoundError
from newfound.core.kind import Block

DEFAULT_FALSE_ALARMS = 0.02
_KEPT_PER_CLASS = 200_000
_RELIABLE = 100  # elements above the last quantile that is trusted
_RAREST = 1e-4
_MOST_BOOST = 20


class Calibration(BaseModel):
    raw: list[float]  # rising
    score: list[float]
    slope: float  # of the score beyond the last quantile
    shares: list[float]  # of each class in the validation data

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        raw = np.nan_to_num(raw, nan=self.raw[-1], posinf=1e30, neginf=-1e30).astype(np.float64)
        score = np.interp(raw, self.raw, self.score) + np.maximum(raw - self.raw[-1], 0) * self.slope
        return np.minimum(score, 1e30).astype(np.float32)

    @classmethod
    def fit(cls, scores: "KnownScores") -> "Calibration":
        raw, labels = scores.kept()
        if not len(raw):
            raise NewfoundError(
                "the validation data has no labelled element of the model's classes; add some"
            )
        shares = scores.counts / scores.counts.sum()
        return cls.from_weights(
            raw, (class_weights(shares) / np.bincount(labels, minlength=len(shares)).clip(1))[labels], shares
        )

    @classmethod
    def from_weights(cls, raw: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> "Calibration":
        values, inverse = np.unique(raw.astype(np.float64), return_inverse=True)
        as_high = np.cumsum(np.bincount(inverse, weights)[::-1])[::-1] / weights.sum()
        scores = np.maximum(-np.log10(as_high), 0)
        last = -np.log10(np.clip(_RELIABLE / len(raw), _RAREST, 0.1))
        wanted = np.concatenate([-np.log10(np.linspace(1, 0.1, 91)), np.linspace(1, last, 100)])
        knots = np.unique(np.searchsorted(scores, wanted).clip(max=len(values) - 1))
        values, scores = values[knots], scores[knots]
        decade = np.interp(scores[-1] - 1, scores, values)
        slope = min(1, scores[-1]) / (values[-1] - decade) if values[-1] > decade else 1.0
        return cls(raw=values.tolist(), score=scores.tolist(), slope=slope, shares=shares.tolist())


def class_weights(shares: np.ndarray) -> np.ndarray:
    """Each class counts by its share, but as at least half an equal share, so that a rare one is not sacrificed."""
    weights = np.maximum(shares, np.minimum(0.5 / np.count_nonzero(shares), _MOST_BOOST * shares))
    return weights / weights.sum()


def threshold(false_alarms: float) -> float:
    if not 0 < false_alarms < 1:
        raise NewfoundError(f"--false-alarms is a share between 0 and 1, not {false_alarms:g}; 0.02 means 2%")
    return float(-np.log10(false_alarms))


class KnownScores:
    """A bounded random sample of each class's raw scores."""

    def __init__(self, classes: int) -> None:
        self.counts = np.zeros(classes, np.int64)
        self._rng = np.random.default_rng(0)
        self._rates = np.ones(classes)
        self._kept: list[list[np.ndarray]] = [[] for _ in range(classes)]

    def add(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            for label, kept in enumerate(self._kept):
                scores = block.score[block.answered & (block.targets == label)]
                self.counts[label] += len(scores)
                kept.append(scores[self._rng.random(len(scores)) < self._rates[label]])
                while sum(map(len, kept)) > 2 * _KEPT_PER_CLASS:
                    self._rates[label] /= 2
                    kept[:] = [part[self._rng.random(len(part)) < 0.5] for part in kept]

    def kept(self) -> tuple[np.ndarray, np.ndarray]:
        parts = [np.concatenate([np.empty(0, np.float32), *kept]) for kept in self._kept]
        return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
