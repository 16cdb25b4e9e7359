"""The interface behind which point clouds and rasters differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel

from newfound.core.backbone import Backbone
from newfound.core.classes import Labelling
from newfound.core.console import Advance, unwatched
from newfound.core.counts import LabelCounts
from newfound.core.crops import Crops
from newfound.core.defaults import Defaults
from newfound.core.extent import Extent
from newfound.core.registry import Registry
from newfound.core.results import OutputOptions, Placement, ResultChunk, SceneResult
from newfound.core.scene import Scene
from newfound.core.settings import Settings
from newfound.core.source import Source

Probe = Callable[[Source], float]
"""How strange a small input is to the model, from 0 to 1."""


@dataclass
class Job:
    """One input to predict."""

    source: Source
    infer: Callable[[Scene, Placement], SceneResult]
    labelling: Labelling | None = None  # read labels too, and leave out what it removes
    halos: Sequence[Path] = ()  # the points of adjacent inputs that lie near it
    scratch: Path | None = None
    advance: Advance = unwatched  # by shares of the input


class Kind(ABC):
    """Point clouds or rasters, with the spec by which one model reads them: scale, channels and tiles."""

    name: ClassVar[str]
    elements: ClassVar[str]  # what its inputs are made of
    likely_causes: ClassVar[str]  # of an input's coming out mostly unknown
    defaults: Defaults  # the class has the usual ones; a spec may call for others
    has_heights: ClassVar[bool]  # whether its elements lie at different heights
    has_classification: ClassVar[bool]  # whether its files have a field that --set-classification can fill
    repeats_shapes: ClassVar[bool]  # whether its tiles give the network tensors of the same few shapes
    Spec: ClassVar[type[BaseModel]]
    spec: Any

    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = self.Spec.model_validate(spec)
        self.defaults = self.defaults_for(self.spec)

    @staticmethod
    @abstractmethod
    def defaults_for(spec: Any) -> Defaults: ...

    @classmethod
    @abstractmethod
    def survey(cls, sources: Sequence[Source], labelling: Labelling, settings: Settings) -> Self:
        """Choose the spec from the training and validation inputs."""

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
    def measurements_digest(source: Source) -> str:
        """Of its positions or pixels alone, whatever its labels, format and georeference."""

    @staticmethod
    @abstractmethod
    def count(source: Source, labelling: Labelling) -> LabelCounts: ...

    @staticmethod
    def steps_per_epoch(inputs: int, batch: int) -> int:
        """As the papers count them."""
        return inputs

    @staticmethod
    @abstractmethod
    def backbone_class(name: str) -> type[Backbone]: ...

    @abstractmethod
    def backbone(self, settings: Settings, classes: int, fresh: bool) -> Backbone:
        """The backbone; `fresh` is false if its weights are about to be loaded."""

    @abstractmethod
    def crops(self, sources: Sequence[Source], labelling: Labelling, scratch: Path | None) -> Crops: ...

    @abstractmethod
    def extent(self, source: Source) -> Extent:
        """Where the input lies. Refuses one that the model cannot read, without reading it all."""

    @abstractmethod
    def check(self, source: Source, probe: Probe) -> None:
        """From a sample, refuse an input that cannot be what the model reads, and warn of one that is unlike it."""

    def reach(self, extent: Extent) -> float:
        """From how far, in the input's units, adjacent inputs give it context; 0 if they give none."""
        return 0.0

    def rim(self, members: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Those of a finding's points or pixels, by number, that may as well belong to what lies round it."""
        return members[:0]

    def write_halo(self, source: Source, path: Path) -> None:
        """Write the part of this input that is in the halo of those within `reach`."""
        raise NotImplementedError

    @abstractmethod
    def predict(self, job: Job) -> Iterator[ResultChunk]: ...

    @staticmethod
    @abstractmethod
    def output_names(source: Source, keep_suffix: bool) -> list[str]:
        """The files that `write` may make."""

    @abstractmethod
    def write(
        self, source: Source, chunks: Iterable[ResultChunk], paths: Sequence[Path], options: OutputOptions
    ) -> None: ...


KINDS: Registry[type[Kind]] = Registry(
    "kind of data", "newfound", {"points": "points.kind:Points", "rasters": "rasters.kind:Rasters"}
)
