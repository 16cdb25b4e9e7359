"""Counts of labels."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np


@dataclass
class LabelCounts:
    """Of points or pixels."""

    targets: Counter[int] = field(default_factory=Counter)  # nodata and withheld points are REMOVED
    unmatched: Counter[str] = field(default_factory=Counter)  # by each value that is no class's

    def __add__(self, other: LabelCounts) -> LabelCounts:
        return LabelCounts(self.targets + other.targets, self.unmatched + other.unmatched)


def tally(targets: np.ndarray, counts: dict[int, int]) -> None:
    """Add how often each target occurs to `counts`."""
    lowest = int(targets.min(initial=0))
    for offset, count in enumerate(np.bincount(targets.ravel() - lowest)):
        if count:
            counts[lowest + offset] = counts.get(lowest + offset, 0) + int(count)
