"""A trained model."""

import copy
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.classes import NODATA, Class, Labelling
from newfound.core.command import holding_warnings, one_command
from newfound.core.compute import find_device
from newfound.core.console import progress
from newfound.core.errors import NewfoundError
from newfound.core.extent import Extent
from newfound.core.files import PathLike
from newfound.core.kind import KINDS, Job
from newfound.core.results import OutputOptions, Placement, ResultChunk, SceneResult
from newfound.core.samples import FeatureBank, Samples
from newfound.core.scene import Scene
from newfound.core.source import Source, from_arrays, parse_nodata
from newfound.model.file import Card, checksum, read_model, write_model
from newfound.model.network import Network
from newfound.scoring.calibration import DEFAULT_FALSE_ALARMS, Calibration, Known, rounded, sample_known, threshold

Watcher = Callable[[Scene, Output, SceneResult, Placement], None]


@dataclass
class Prediction:
    """One value for each point, or each pixel."""

    classes: np.ndarray  # codes; 254 is unknown, and 255 nodata
    closest: np.ndarray  # the code of the closest known class
    score: np.ndarray


class Model:
    def __init__(self, card: Card, network: Network, bank: FeatureBank, device: str | None) -> None:
        self.card = card
        self.kind = KINDS[card.kind](card.spec)
        self.network = network.cpu().eval()
        self.bank = bank
        self.device_name, self.device = device, find_device(device)
        self.path: Path | None = None
        self.ready = network.for_prediction(self.device)

    @classmethod
    def load(cls, path: PathLike, device: str | None = None) -> Model:
        card, tensors = read_model(Path(path))

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        kind = KINDS[card.kind](card.spec)
        with torch.random.fork_rng(devices=[]):
            network = Network(kind, card.settings, card.scoring, len(card.classes), card.taught_other, fresh=False)
        network.restore(under("network."))
        samples = [
            Samples({name: v if name == "labels" else v.float() for name, v in under(f"{part.name}.").items()})
            for part in fields(FeatureBank)
        ]
        model = cls(card, network, FeatureBank(*samples), device)
        model.path = Path(path)
        return model

    def save(self, path: PathLike) -> None:
        write_model(Path(path), self.card, self._tensors())
        self.path = Path(path)

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for part, samples in vars(self.bank).items():
            tensors |= {f"{part}.{name}": v if name == "labels" else v.half() for name, v in samples.columns.items()}
        return tensors

    @cached_property
    def checksum(self) -> str:
        """Of all that it does and has learned. The digests of its inputs also cover labels that it never read."""
        unread = {"lineage": {"__all__": {"trained_on", "validated_on"}}}
        return checksum(self.card.model_dump_json(exclude=unread), self._tensors())

    @property
    def classes(self) -> tuple[Class, ...]:
        return self.card.classes

    @one_command()
    def predict(
        self,
        data: np.ndarray | Mapping[str, np.ndarray],
        false_alarms: float = DEFAULT_FALSE_ALARMS,
        nodata: float | str | None = None,
    ) -> Prediction:
        """Label (N, 3) points, a (height, width, bands) image, or a mapping of named arrays.

        `nodata` is an image's fill value, or "none" if a black or white area at its edge is ground.
        """
        if not isinstance(data, np.ndarray | Mapping):
            raise NewfoundError("model.predict takes arrays; for files, call newfound.predict(model, files, out)")
        source = replace(from_arrays(data), nodata=parse_nodata(nodata))
        options = OutputOptions(self.classes, threshold(false_alarms))
        shape = self.extent(source).shape
        self.check(source)
        return self._predicted(source, shape, options)

    def _predicted(self, source: Source, shape: tuple[int, ...], options: OutputOptions) -> Prediction:
        result = Prediction(np.empty(shape, np.uint8), np.empty(shape, np.uint8), np.empty(shape, np.float32))
        done = 0
        for chunk in self.chunks(source):
            rows = slice(done, done := done + len(chunk.score))
            (result.classes[rows], result.closest[rows]), result.score[rows] = options.codes(chunk), chunk.score
        return result

    def extent(self, source: Source) -> Extent:
        """Where an input lies. Refuses one that this model cannot read."""
        if source.kind != self.kind.name:
            raise NewfoundError(f"{source}: holds {source.kind}, and this model reads {self.kind.name}; train another")
        return self.kind.extent(source)

    def check(self, source: Source) -> None:
        """Refuse an input that cannot be what this model reads, and warn of one that is unlike it."""
        self.kind.check(source, self._strangeness)

    def _strangeness(self, sample: Source) -> float:
        """The share that is unknown. A cautious threshold is seldom passed, so then coming near it counts in part."""
        with holding_warnings([]):
            options = OutputOptions(self.classes, threshold(DEFAULT_FALSE_ALARMS))
            result = self._predicted(sample, self.extent(sample).shape, options)
        ratios = result.score[result.classes != NODATA] / options.threshold
        strange = ratios.clip(max=1) if self.card.settings.training.generated else ratios > 1
        return float(strange.sum() / max(len(strange), 1))

    def run(self, scene: Scene) -> tuple[Scene, Output, Tensor]:
        """The scene on the model's device, the network's output, and the score before calibration."""
        with torch.inference_mode():
            scene = scene.to(self.device)
            output = self.ready(scene)
            raw = self.ready.score(scene, output)
            output.logits = self.ready.smoothing.vote(scene, output.logits)
            return scene, output, raw

    def result(self, output: Output, raw: Tensor) -> SceneResult:
        score, logits = raw.float().cpu().numpy(), output.logits.cpu().numpy()
        closest = logits.argmax(axis=1)
        return SceneResult(logits, closest, self.card.calibration(score, closest) if self.card.calibration else score)

    def chunks(self, source: Source, watcher: Watcher | None = None, **job: Any) -> Generator[ResultChunk]:
        """Predict one input. `job` holds further fields of `Job`."""

        def infer(scene: Scene, placement: Placement) -> SceneResult:
            scene, output, raw = self.run(scene)
            result = self.result(output, raw)
            if watcher:
                watcher(scene, output, result, placement)
            return result

        for chunk in self.kind.predict(Job(source, infer, **job)):
            chunk.score = rounded(chunk.score) if self.card.calibration else chunk.score
            yield chunk

    def with_card(self, **changes: Any) -> Model:
        """A copy that shares the network."""
        other = copy.copy(self)
        other.card, other.path = self.card.model_copy(update=changes), None
        other.kind = KINDS[other.card.kind](other.card.spec)
        vars(other).pop("checksum", None)
        return other

    def known_scores(self, sources: Sequence[Source], labellings: Sequence[Labelling]) -> Known:
        """The raw scores of the elements that each source's labelling gives to this model's classes."""
        raw = self.with_card(calibration=None)
        with progress("Calibrating", len(sources)) as advance:
            chunks = (
                chunk
                for source, labelling in zip(sources, labellings, strict=True)
                for chunk in raw.chunks(source, labelling=labelling, advance=advance)
            )
            return sample_known(chunks, len(self.classes))

    def calibrated(self, known: Known) -> Model:
        scoring = self.card.scoring
        return self.with_card(calibration=Calibration.fit(known, scoring.class_offsets, scoring.fusion.logarithm))
