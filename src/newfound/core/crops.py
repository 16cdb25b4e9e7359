"""Labelled inputs as training draws crops from them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np

from newfound.core.classes import REMOVED
from newfound.core.scene import Scene

ANYWHERE = -100  # in place of a target: a crop round any element, each as likely as the next


class Places:
    """Where each target occurs: rows of an input's number, a square's corner, and the target's count there."""

    def __init__(self, squares: dict[int, np.ndarray]) -> None:
        self.squares = squares
        self.chances = {}
        for target, rows in squares.items():
            # Roots keep one large object, or one large input, from crowding out the others.
            weights = np.sqrt(rows[:, 3])
            self.chances[target] = np.cumsum(weights / np.sqrt(np.bincount(rows[:, 0], weights))[rows[:, 0]])
        self.everywhere = np.concatenate([np.empty((0, 4), int), *(own for t, own in squares.items() if t != REMOVED)])
        self.chances[ANYWHERE] = np.cumsum(self.everywhere[:, 3])

    def draw(self, target: int, rng: np.random.Generator) -> list[int]:
        rows, chances = self.everywhere if target == ANYWHERE else self.squares[target], self.chances[target]
        return rows[np.searchsorted(chances, rng.uniform(0, chances[-1])), :3].tolist()


class Crops(ABC):
    """Labelled inputs, prepared on disk for drawing crops from."""

    counts: dict[int, int]  # points or pixels of each target
    unmatched: Counter[str]  # those of each value that is no class's
    size: int  # of a crop by default, in voxels or pixels
    area: float  # of the inputs, in the same unit

    @abstractmethod
    def batch(self, rng: np.random.Generator, targets: Sequence[int], size: int, augment: bool, rescale: bool) -> Scene:
        """One crop round an element of each target. With `rescale`, some objects change size and become OTHER."""

    @abstractmethod
    def outliers(self, rng: np.random.Generator) -> Scene:
        """A generated scene, whose elements labelled OTHER are random things."""

    @abstractmethod
    def close(self) -> None: ...
