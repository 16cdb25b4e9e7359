"""Point clouds behind the `Kind` interface."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np

from newfound.core.backbone import Backbone
from newfound.core.classes import Labelling
from newfound.core.counts import LabelCounts, tally
from newfound.core.errors import NewfoundError
from newfound.core.extent import Extent
from newfound.core.kind import Job, Kind, Probe
from newfound.core.results import OutputOptions, ResultChunk
from newfound.core.settings import Settings
from newfound.core.side_files import beside
from newfound.core.source import LAS_SUFFIXES, Source
from newfound.points import halos
from newfound.points.backbones import BACKBONES
from newfound.points.crops import PointCrops
from newfound.points.defaults import DEFAULTS, defaults_for
from newfound.points.formats import open_cloud
from newfound.points.formats.base import DEFAULT_CHANNELS, Cloud, is_coordinate
from newfound.points.likeness import check_units
from newfound.points.scene import input_widths
from newfound.points.spec import PointSpec, choose_spec, labelled_chunks, varying_channels
from newfound.points.tiling import predict_cloud

_TOO_FEW_TO_VARY = 100
_FINEST_STEP = 1e-4  # to which outputs keep the positions of other formats
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads neighbouring numbers apart
_WAVEFORM_SUFFIXES = (".wdp", ".wdz")  # of the file beside a LAS file that holds its waveforms


class Points(Kind):
    name = "points"
    defaults = DEFAULTS
    defaults_for = staticmethod(defaults_for)
    has_heights = True
    has_classification = True
    repeats_shapes = False
    elements = "points"
    likely_causes = (
        "coordinates or heights in another unit (--crs), another density or sensor, or another kind of place"
    )
    Spec = PointSpec
    spec: PointSpec

    @classmethod
    def survey(cls, sources: Sequence[Source], labelling: Labelling, settings: Settings) -> Self:
        return cls(choose_spec(sources, labelling, settings.inputs).model_dump())

    @staticmethod
    def describe(source: Source) -> dict[str, Any]:
        cloud = open_cloud(source)
        codes: dict[int, int] = {}
        low, high = np.full(3, np.inf), np.full(3, -np.inf)
        for chunk in cloud.chunks():
            xyz = chunk.stored_xyz()
            xyz = xyz[:, is_coordinate(xyz).all(axis=0)]
            low = np.minimum(low, xyz.min(axis=1, initial=np.inf))
            high = np.maximum(high, xyz.max(axis=1, initial=-np.inf))
            if "classification" in cloud.fields and chunk["classification"].dtype.kind in "iuf":
                for code, count in zip(*np.unique(chunk["classification"], return_counts=True), strict=True):
                    if np.isfinite(code):
                        codes[int(code)] = codes.get(int(code), 0) + int(count)
        return {
            "points": cloud.count,
            "crs": crs.name if (crs := cloud.georeference.crs) else None,
            "metres_per_unit": list(cloud.georeference.metres),
            "minimum": low.round(9).tolist() if np.isfinite(low).all() else None,
            "maximum": high.round(9).tolist() if np.isfinite(low).all() else None,
            "channels": varying_channels(cloud, DEFAULT_CHANNELS),
            "classification": dict(sorted(codes.items())),
        }

    @staticmethod
    def further_files(path: Path) -> list[Path]:
        return [*beside(path, ".prj"), *_waveform_files(path)]

    @staticmethod
    def measurements_digest(source: Source) -> str:
        """A sum over the points, so that sorting them changes nothing."""
        total = 0
        for chunk in open_cloud(source).chunks():
            xyz = chunk.stored_xyz()
            steps = np.rint(xyz[:, is_coordinate(xyz).all(axis=0)] / _FINEST_STEP).astype(np.int64).view(np.uint64)
            mixed = np.zeros(steps.shape[1], np.uint64)
            for axis in steps:
                mixed = (mixed ^ axis) * _MIXER
                mixed ^= mixed >> np.uint64(32)
            total += int(mixed.sum())
        return f"positions:{total % 2**64:016x}"

    @staticmethod
    def count(source: Source, labelling: Labelling) -> LabelCounts:
        counts = LabelCounts()
        for _, targets in labelled_chunks(open_cloud(source), source, labelling, counts.unmatched):
            tally(targets, counts.targets)
        return counts

    @staticmethod
    def steps_per_epoch(inputs: int, batch: int) -> int:
        return -(-inputs // batch)

    @staticmethod
    def backbone_class(name: str) -> type[Backbone]:
        return BACKBONES[name]

    def backbone(self, settings: Settings, classes: int, fresh: bool) -> Backbone:
        return self.backbone_class(str(settings.backbone))(input_widths(self.spec), classes, settings.width)

    def crops(self, sources: Sequence[Source], labelling: Labelling, scratch: Path | None) -> PointCrops:
        return PointCrops(sources, labelling, self.spec, scratch)

    def extent(self, source: Source) -> Extent:
        cloud = open_cloud(source)
        if self.spec.encoding == 1:  # later models have learned to do without
            self._check_channels(cloud)
        x, y, z = (self.spec.voxel / np.abs(cloud.georeference.metres)).tolist()
        return Extent((cloud.count,), cloud.georeference.map_crs, cloud.bounds, (x, y, z), self.spec.voxel**2)

    def check(self, source: Source, probe: Probe) -> None:
        if source.files and not source.reader:
            check_units(open_cloud(source), self.spec, probe)

    def _check_channels(self, cloud: Cloud) -> None:
        """A tile of bare ground has single returns only, so for returns the field is enough."""
        for channel in self.spec.channels:
            blank = channel != "returns" and cloud.count > _TOO_FEW_TO_VARY and _is_blank(cloud, channel)
            if blank or not cloud.has(channel):
                others = [name for name in self.spec.channels if name != channel and cloud.has(name)]
                raise NewfoundError(
                    f"{cloud.name}: has no {channel}, which this model needs; "
                    f"train one without it, with `inputs.channels = {others}` in a --config file"
                )

    def reach(self, extent: Extent) -> float:
        return halos.REACH * extent.step[0]

    def write_halo(self, source: Source, path: Path) -> None:
        halos.write_halo(open_cloud(source), self.spec, path)

    def predict(self, job: Job) -> Iterator[ResultChunk]:
        return predict_cloud(job, self.spec)

    @staticmethod
    def output_names(source: Source, keep_suffix: bool) -> list[str]:
        path = PurePosixPath(source.name)
        if path.suffix.lower() in LAS_SUFFIXES:
            # The output is not COPC, so it loses that ending. Beside `a.laz`, the input would pass for QGIS's index.
            path = PurePosixPath(re.sub(r"(?i)\.(copc\.laz)$", r"_\1", source.name))
            return [str(path), *(str(path.with_suffix(own.suffix)) for own in _waveform_files(source.files[0]))]
        return [f"{path if keep_suffix else path.with_suffix('')}.laz"]

    def write(
        self, source: Source, chunks: Iterable[ResultChunk], paths: Sequence[Path], options: OutputOptions
    ) -> None:
        from newfound.points.formats.to_las import write_cloud

        write_cloud(open_cloud(source), chunks, paths[0], options)
        for waveforms, copy in zip(_waveform_files(source.files[0]), paths[1:], strict=True):
            shutil.copyfile(waveforms, copy)


def _waveform_files(path: Path) -> list[Path]:
    return beside(path, *_WAVEFORM_SUFFIXES) if path.suffix.lower() in LAS_SUFFIXES else []


def _is_blank(cloud: Cloud, channel: str) -> bool:
    """Whether the channel is missing or zero throughout."""
    return not cloud.has(channel) or not any(
        chunk.channel(channel).any() for chunk in cloud.chunks(_TOO_FEW_TO_VARY**2)
    )
