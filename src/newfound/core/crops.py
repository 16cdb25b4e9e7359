"""Labelled inputs as training draws crops from them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from newfound.core.classes import REMOVED
from newfound.core.scene import Scene
from newfound.core.settings import Training

ANYWHERE = -100  # in place of a target: a crop round any element, each as likely as the next


@dataclass(frozen=True)
class Changes:
    """What is done to crops as they are drawn."""

    augment: bool = True
    variety: float = 0.0  # from 0 to 1: how often augmentation goes far, by thinning, levelling or dropping channels
    foreign: bool = False  # whether light and camera vary more than in training, as another site's will
    rescale: bool = False  # some objects change size, and become OTHER
    generated: float = 0.0  # the share of crops that get generated things, labelled OTHER
    inliers: bool = True  # whether those may include variants of a known class, labelled as that

    @classmethod
    def as_trained(cls, training: Training) -> Changes:
        return cls(variety=training.variety or 0, generated=training.generated or 0)


UNCHANGED = Changes(augment=False)
AUGMENTED = Changes()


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

    @property
    def labelled(self) -> int:
        """The points or pixels that have a class."""
        return sum(count for target, count in self.counts.items() if target >= 0)

    @abstractmethod
    def batch(self, rng: np.random.Generator, targets: Sequence[int], size: int, changes: Changes) -> Scene:
        """One crop round an element of each target."""

    @abstractmethod
    def outliers(self, rng: np.random.Generator) -> Scene:
        """A generated scene, whose elements labelled OTHER are random things."""

    def generate_like(self, other: Crops) -> None:  # noqa: B027
        """Generate the same things as those crops do, under the same labels."""

    @abstractmethod
    def close(self) -> None: ...
