"""The last stage gives every detector's score one meaning: -log10 of the share of known elements that score as high."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from newfound.core.errors import NewfoundError
from newfound.core.results import ResultChunk

DEFAULT_FALSE_ALARMS = 0.02
DROPPED_BITS = 12  # of a score's 24
SCORE_BINS = np.array([*np.arange(0, 1, 0.2), *np.arange(1, 2.5, 0.1), 2.5, 3, np.inf])
_KEPT_PER_CLASS = 200_000
_RELIABLE = 100  # elements above the last quantile that is trusted
_RAREST = 1e-4  # quantile that is ever trusted, since elements of one object are not independent
_MOST_BOOST = 20  # of a rare class's weight over its share, so that a handful of elements cannot set the threshold
_MOST_OF_A_CLASS = 2.5 * DEFAULT_FALSE_ALARMS  # the false alarms that any one class may bear
# Unknowns are given a known class too, so its score is cut by a third at most: a few wrong labels must not hide them.
_MOST_LOG_OFFSET = 0.4


@dataclass
class Known:
    """Raw scores of known elements, with how much each one counts."""

    raw: np.ndarray
    labels: np.ndarray
    closest: np.ndarray
    weights: np.ndarray
    shares: np.ndarray  # of each class in the data

    def mixed(self, others: Sequence[Known], share: float) -> Known:
        """With further samples, which together get this share of the weight."""
        weights = [self.weights * (1 - share), *(other.weights * share / len(others) for other in others)]
        raw, labels, closest = (
            np.concatenate([vars(part)[name] for part in (self, *others)]) for name in ("raw", "labels", "closest")
        )
        return Known(raw, labels, closest, np.concatenate(weights), self.shares)


class Calibration(BaseModel):
    raw: list[float]  # rising
    score: list[float]
    slope: float  # of the score beyond the last quantile
    offsets: list[float]  # taken off the raw score of the elements closest to each class
    shares: list[float]
    profiles: list[list[float]]  # how each class's scores are spread over `SCORE_BINS`

    def __call__(self, raw: np.ndarray, closest: np.ndarray) -> np.ndarray:
        raw = np.nan_to_num(raw, nan=self.raw[-1], posinf=1e30, neginf=-1e30) - np.array(self.offsets)[closest]
        score = np.interp(raw, self.raw, self.score) + np.maximum(raw - self.raw[-1], 0) * self.slope
        return np.minimum(score, 1e30).astype(np.float32)

    @classmethod
    def fit(cls, known: Known, class_offsets: bool, is_logarithm: bool = False) -> Calibration:
        """With `class_offsets`, a class that would bear too many of the false alarms is given an offset."""
        if not len(known.raw):
            raise NewfoundError("the validation data has no labelled element of the model's classes; add some")
        offsets = _offsets(known) if class_offsets else np.zeros(len(known.shares))
        offsets = offsets.clip(max=_MOST_LOG_OFFSET if is_logarithm else np.inf)
        raw, weights = known.raw - offsets[known.closest], known.weights
        values, inverse = np.unique(raw.astype(np.float64), return_inverse=True)
        as_high = np.cumsum(np.bincount(inverse, weights)[::-1])[::-1] / weights.sum()
        scores = np.maximum(-np.log10(as_high), 0)
        last = -np.log10(np.clip(_RELIABLE / len(raw), _RAREST, 0.1))
        wanted = np.concatenate([-np.log10(np.linspace(1, 0.1, 91)), np.linspace(1, last, 100)])
        knots = np.unique(np.searchsorted(scores, wanted).clip(max=len(values) - 1))
        values, scores = values[knots], scores[knots]
        if not np.isfinite([*values, *offsets]).all():
            raise NewfoundError("the network's scores are not numbers: training diverged; set a lower learning_rate")
        decade = np.interp(scores[-1] - 1, scores, values)
        slope = min(1, scores[-1]) / (values[-1] - decade) if values[-1] > decade else 1.0
        fitted = cls(
            raw=values.tolist(),
            score=scores.tolist(),
            slope=slope,
            offsets=offsets.tolist(),
            shares=known.shares.tolist(),
            profiles=[],
        )
        final = fitted(known.raw, known.closest)
        for own in (known.labels == label for label in range(len(offsets))):
            fitted.profiles.append(
                np.histogram(final[own], SCORE_BINS, weights=weights[own] / weights[own].sum())[0].tolist()
            )
        return fitted


def _offsets(known: Known) -> np.ndarray:
    """The least that keep each class's false alarms within bounds, at the default threshold."""
    bounds, counted = np.full(len(known.shares), -np.inf), np.ones(len(known.raw), bool)
    for label in range(len(bounds)):
        own = (known.labels == label) & (known.closest == label)
        if own.sum() >= 10 * _RELIABLE:
            weights = known.weights[own]
            bounds[label] = np.quantile(known.raw[own], 1 - _MOST_OF_A_CLASS, weights=weights, method="inverted_cdf")
            counted[own] = known.raw[own] >= bounds[label]
    # The threshold, if no class could lose more than its bound allows.
    order = np.argsort(-known.raw[counted])
    place = np.searchsorted(np.cumsum(known.weights[counted][order]), DEFAULT_FALSE_ALARMS * known.weights.sum())
    return np.maximum(bounds - known.raw[counted][order[place]], 0)


def rounded(scores: np.ndarray) -> np.ndarray:
    """Scores keep three to four significant digits, which halves the files that hold them."""
    return (np.ascontiguousarray(scores).view(np.int32) >> DROPPED_BITS << DROPPED_BITS).view(np.float32)


def class_weights(shares: np.ndarray) -> np.ndarray:
    """Each class counts by its share, but as at least half an equal share, so that a rare one is not sacrificed."""
    weights = np.maximum(shares, np.minimum(0.5 / np.count_nonzero(shares), _MOST_BOOST * shares))
    return weights / weights.sum()


def threshold(false_alarms: float) -> float:
    if not 0 < false_alarms < 1:
        raise NewfoundError(f"--false-alarms is a share between 0 and 1, not {false_alarms:g}; 0.02 means 2%")
    return float(-np.log10(false_alarms))


def sample_known(chunks: Iterable[ResultChunk], classes: int) -> Known:
    """A bounded random sample of each class's raw scores."""
    rng, counts, rates = np.random.default_rng(0), np.zeros(classes), np.ones(classes)
    kept = [np.empty((2, 0), np.float32) for _ in range(classes)]
    for chunk in chunks:
        for label in range(classes):
            index = np.flatnonzero(chunk.answered & (chunk.targets == label))
            counts[label] += len(index)
            index = index[rng.random(len(index)) < rates[label]]
            kept[label] = np.hstack([kept[label], np.stack([chunk.score.flat[index], chunk.closest.flat[index]])])
            while kept[label].shape[1] > _KEPT_PER_CLASS:
                rates[label] /= 2
                kept[label] = kept[label][:, rng.random(kept[label].shape[1]) < 0.5]
    sizes, shares = np.array([own.shape[1] for own in kept]), counts / max(counts.sum(), 1)
    (raw, closest), labels = np.hstack(kept), np.repeat(np.arange(classes), sizes)
    weights = class_weights(shares)[labels] / sizes[labels] if len(raw) else raw
    return Known(raw, labels, closest.astype(int), weights, shares)
