"""The interface behind which point clouds and rasters differ."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from newfound.core.backbone import Backbone
from newfound.core.classes import NODATA, UNKNOWN, Class, Labelling
from newfound.core.console import Advance, unwatched
from newfound.core.kernels import kernel
from newfound.core.scene import Scene
from newfound.core.settings import Settings
from newfound.core.source import Source
from newfound.core.table import Table


class Verdict(NamedTuple):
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
class Layout:
    """Where an input lies."""

    shape: tuple[int, ...]  # (points,) or (rows, columns)
    crs: str | None  # WKT
    bounds: tuple[float, float, float, float] | None  # None if only reading it all would tell
    step: tuple[float, float, float]  # an element's width along x, y and z, in the input's units
    area: float  # of an element: square metres, or pixels for a raster without a CRS
    has_coordinates: bool = True  # false for a photo, whose pixels lie nowhere in particular
    is_turned: bool = False  # whether it is a photo that is stored other than upright


@dataclass
class LabelCounts:
    """Of points or pixels."""

    targets: Counter[int] = field(default_factory=Counter)  # nodata and withheld points are REMOVED
    unmatched: Counter[str] = field(default_factory=Counter)  # by each value that is no class's

    def __add__(self, other: "LabelCounts") -> "LabelCounts":
        return LabelCounts(self.targets + other.targets, self.unmatched + other.unmatched)


Probe = Callable[[Source], float]
"""The share of a small input that the model calls unknown."""


@dataclass
class Block:
    """A run of an input's own points or pixels, with their results. Blocks come in the input's order."""

    closest: np.ndarray  # a class's position, or NODATA
    score: np.ndarray
    targets: np.ndarray | None  # if the job has a labelling
    xyz: Callable[[np.ndarray], np.ndarray]  # positions of the elements with these flat indices
    payload: Any = None  # what the kind's writer needs

    @property
    def answered(self) -> np.ndarray:
        return self.closest != NODATA


@dataclass
class Job:
    """One input to predict."""

    source: Source
    infer: Callable[[Scene, Placement], Verdict]
    labelling: Labelling | None = None  # read labels too, and leave out what it removes
    context: Sequence[Path] = ()  # what adjacent inputs have lent
    scratch: Path | None = None
    advance: Advance = unwatched  # by shares of the input


@dataclass(frozen=True)
class Style:
    """How results are written."""

    classes: tuple[Class, ...]
    threshold: float
    fill_codes: tuple[int, ...] = ()  # delivered classifications that predictions replace

    def codes(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The predicted codes, unknown included, and those of the closest known class."""
        table = np.full(256, NODATA, np.uint8)
        table[: len(self.classes)] = [item.code for item in self.classes]
        closest = table[block.closest]
        return np.where(block.score > self.threshold, np.uint8(UNKNOWN), closest), closest


class Places:
    """Where each target occurs: rows of an input's number, a square's corner, and the target's count there."""

    def __init__(self, squares: dict[int, np.ndarray]) -> None:
        self.squares = squares
        self.chances = {}
        for target, rows in squares.items():
            # Roots keep one large object, or one large input, from crowding out the others.
            weights = np.sqrt(rows[:, 3])
            self.chances[target] = np.cumsum(weights / np.sqrt(np.bincount(rows[:, 0], weights))[rows[:, 0]])

    def draw(self, target: int, rng: np.random.Generator) -> list[int]:
        chances = self.chances[target]
        return self.squares[target][np.searchsorted(chances, rng.uniform(0, chances[-1])), :3].tolist()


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


class Kind(ABC):
    """Point clouds or rasters, with the recipe by which one model reads them."""

    name: ClassVar[str]
    elements: ClassVar[str]  # what its inputs are made of
    likely_causes: ClassVar[str]  # of an input's coming out mostly unknown
    default_backbone: ClassVar[str]
    default_batch: ClassVar[int]
    steps_per_root_crop: ClassVar[int]  # the default length is this times the root of the area in crops
    Recipe: ClassVar[type[BaseModel]]
    recipe: Any

    def __init__(self, recipe: dict[str, Any]) -> None:
        self.recipe = self.Recipe.model_validate(recipe)

    @classmethod
    @abstractmethod
    def survey(cls, sources: Sequence[Source], labelling: Labelling, settings: Settings) -> Self:
        """Choose the recipe from the training and validation inputs."""

    @staticmethod
    @abstractmethod
    def describe(source: Source) -> dict[str, Any]:
        """Facts about an input, for `info`."""

    @staticmethod
    @abstractmethod
    def further_files(path: Path) -> list[Path]:
        """Whatever else is read with this file."""

    @staticmethod
    @abstractmethod
    def count(source: Source, labelling: Labelling) -> LabelCounts: ...

    @staticmethod
    def steps_per_epoch(inputs: int, batch: int) -> int:
        """As the papers count them."""
        return inputs

    @abstractmethod
    def backbone(self, settings: Settings, classes: int, fresh: bool) -> Backbone:
        """The backbone; `fresh` is false if its weights are about to be loaded."""

    @abstractmethod
    def crops(self, sources: Sequence[Source], labelling: Labelling, scratch: Path | None) -> Crops: ...

    @abstractmethod
    def layout(self, source: Source) -> Layout:
        """Where the input lies. Refuses one that the model cannot read, without reading it all."""

    @abstractmethod
    def check(self, source: Source, probe: Probe) -> None:
        """From a sample, refuse an input that cannot be what the model reads, and warn of one that is unlike it."""

    def reach(self, layout: Layout) -> float:
        """From how far, in the input's units, adjacent inputs lend context; 0 if they lend none."""
        return 0.0

    def lend(self, source: Source, path: Path) -> None:
        """Write what inputs within `reach` may borrow."""
        raise NotImplementedError

    @abstractmethod
    def predict(self, job: Job) -> Iterator[Block]: ...

    @staticmethod
    @abstractmethod
    def output_names(source: Source, keep_suffix: bool) -> list[str]:
        """The files that `write` may make."""

    @abstractmethod
    def write(self, source: Source, blocks: Iterable[Block], paths: Sequence[Path], style: Style) -> None: ...


KINDS: Table[type[Kind]] = Table(
    "kind of data", "newfound", {"points": "points.kind:Points", "rasters": "rasters.kind:Rasters"}
)


@kernel
def count_bytes(values: np.ndarray) -> np.ndarray:
    counts = np.zeros(256, np.int64)
    for value in values:
        counts[value] += 1
    return counts


def tally(targets: np.ndarray, counts: dict[int, int]) -> None:
    """Add how often each target occurs to `counts`."""
    lowest = int(targets.min(initial=0))
    for offset, count in enumerate(np.bincount(targets.ravel() - lowest)):
        if count:
            counts[lowest + offset] = counts.get(lowest + offset, 0) + int(count)
