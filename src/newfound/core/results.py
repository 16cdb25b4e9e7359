"""What a model makes of an input, on its way from the network to the output files."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from newfound.core.classes import NODATA, UNKNOWN, Class
from newfound.core.kernels import kernel


class SceneResult(NamedTuple):
    """What the model makes of each element of a scene."""

    logits: np.ndarray
    closest: np.ndarray
    score: np.ndarray


@dataclass
class Placement:
    """Where a predicted scene lies in its input."""

    own: np.ndarray  # the elements that this tile answers for; the rest is overlap
    xyz: Callable[[], np.ndarray]  # every element's position, in the input's coordinates
    members: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    """For a mask of own elements: the numbers of their points or pixels in the input, and each one's element."""
    appearance: Callable[[], np.ndarray]  # (N, 3) bytes
    photo: Callable[[], tuple[np.ndarray, np.ndarray, int]] | None = None
    """A finer picture: its pixels; its corner, column step and row step; and the pixels to a side of an element."""


@dataclass
class ResultChunk:
    """A run of an input's own points or pixels, with their results. Blocks come in the input's order."""

    closest: np.ndarray  # a class's position, or NODATA
    score: np.ndarray
    targets: np.ndarray | None  # if the job has a labelling
    xyz: Callable[[np.ndarray], np.ndarray]  # positions of the elements with these flat indices
    payload: Any = None  # what the kind's writer needs

    @property
    def answered(self) -> np.ndarray:
        return self.closest != NODATA


@dataclass(frozen=True)
class OutputOptions:
    """How results are written."""

    classes: tuple[Class, ...]
    threshold: float
    fill_codes: tuple[int, ...] = ()  # delivered classifications that predictions replace

    def codes(self, chunk: ResultChunk) -> tuple[np.ndarray, np.ndarray]:
        """The predicted codes, unknown included, and those of the closest known class."""
        table = np.full(256, NODATA, np.uint8)
        table[: len(self.classes)] = [item.code for item in self.classes]
        closest = table[chunk.closest]
        return np.where(chunk.score > self.threshold, np.uint8(UNKNOWN), closest), closest


@kernel
def count_bytes(values: np.ndarray) -> np.ndarray:
    counts = np.zeros(256, np.int64)
    for value in values:
        counts[value] += 1
    return counts
