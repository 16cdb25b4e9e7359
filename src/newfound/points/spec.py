"""How a model reads point clouds, and how that is chosen from the training data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from newfound.core.classes import ASPRS_UNLABELLED, REMOVED, Labelling
from newfound.core.errors import NewfoundError
from newfound.core.settings import Inputs
from newfound.core.source import Source
from newfound.points.formats import open_cloud
from newfound.points.formats.base import ALL_CHANNELS, DEFAULT_CHANNELS, Chunk, Cloud
from newfound.points.relief import SAMPLED_POINTS, measure_relief

BLOCK = 64  # voxels to a side of the squares in which points are stored
GROUND_CELL = 4  # voxels to a side of a terrain cell
_SURVEYED_FILES = 12
_DENSITY_CELLS_M = (0.25, 2.0)  # the finer one measures a room, and serves if the points fill it
_POINTS_TO_FILL_A_CELL = 50


class PointSpec(BaseModel):
    voxel: float  # metres
    tile: int  # voxels
    channels: list[str]
    density: float  # of the training data, in points per square metre
    preparation: str | None = None  # one of PDF's, whose backbones read plain positions and channels
    tallest: float | None = None  # metres: the relief of the tallest training file. Since format 3
    # How points become the network's inputs. 2 has graded layers, `points/surroundings.py`, optional channels, and a
    # terrain that knows roofs at the edge of the data. Models before format 3 and the papers' preparations have 1.
    encoding: Literal[1, 2]

    def __str__(self) -> str:
        return (
            f"voxel {self.voxel:g} m, tile {self.tile * self.voxel:g} m, "
            f"channels: {', '.join(['geometry', *self.channels])}; {self.density:.3g} points/m²"
        )


def labelled_chunks(
    cloud: Cloud, source: Source, labelling: Labelling, unmatched: Counter[str] | None = None
) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Each chunk with its targets, which come from the source's own labels or else from the classification.

    Withheld points are removed. Codes that are no class's are counted into `unmatched`, but for ASPRS's of no class.
    """
    given = source.labels
    if isinstance(given, tuple) and given:
        raise NewfoundError(f"{source}: point clouds carry their labels in their classification; remove 'labels'")
    if isinstance(given, tuple) and "classification" not in cloud.fields:
        raise NewfoundError(f"{source}: has no labels; add a field named classification or label")
    if not isinstance(given, tuple) and given.shape != (cloud.count,):
        raise NewfoundError(f"{source}: {cloud.count:,} points but labels of shape {given.shape}; give one each")
    start = 0
    for chunk in cloud.chunks():
        codes = chunk["classification"] if isinstance(given, tuple) else given[start : start + len(chunk)]
        start += len(chunk)
        withheld = chunk.withheld()
        if unmatched is not None:
            strays = codes[~np.isin(codes, [*labelling.codes(), *ASPRS_UNLABELLED]) & ~withheld]
            for code, count in zip(*np.unique(strays, return_counts=True), strict=True):
                unmatched[f"{code:g}"] += int(count)
        yield chunk, np.where(withheld, np.int16(REMOVED), labelling.from_codes(codes))


def varying_channels(cloud: Cloud, wanted: Sequence[str]) -> list[str]:
    """Those of the wanted channels that the cloud has and that vary in it. Reading stops once all do."""
    present = [channel for channel in wanted if cloud.has(channel)]
    undecided = set(present)
    first: dict[str, np.ndarray] = {}
    for chunk in cloud.chunks() if undecided else ():
        for channel in list(undecided):
            values = chunk.channel(channel)
            if (values != first.setdefault(channel, values[:, :1])).any():
                undecided.remove(channel)
        if not undecided:
            break
    return [channel for channel in present if channel not in undecided]


def choose_spec(sources: Sequence[Source], labelling: Labelling, inputs: Inputs) -> PointSpec:
    if inputs.preparation == "coreseg":
        raise NewfoundError("inputs.preparation: coreseg is for rasters; leave it out")
    channels = [
        name for name in ALL_CHANNELS if name in (DEFAULT_CHANNELS if inputs.channels is None else inputs.channels)
    ]
    for source in sources:
        found = varying_channels(open_cloud(source), channels)
        if inputs.channels is not None and found != channels:
            raise NewfoundError(f"{source}: has no {min({*channels} - {*found})}; take it out of inputs.channels")
        channels = found
    surveyed = sources[:: -(-len(sources) // _SURVEYED_FILES)]
    densities = [density for source in surveyed if (density := _density(source, labelling))]
    if not densities:
        raise NewfoundError(f"{sources[0]}: there are no points to train on; check the files and --hide")
    density = float(np.median(densities))
    # Half a metre at 25 points/m². Finer data gets finer voxels, but by less, to keep context and speed. Sparser data
    # gets coarser ones by less again, since its houses are no larger and its heights no less exact.
    voxel = inputs.voxel or _round(0.5 * (density / 25) ** (-1 / 3 if density > 25 else -1 / 4))
    tile = -(-(inputs.tile or 256) // BLOCK) * BLOCK
    tallest = max(_tallest(source, labelling, voxel) for source in surveyed)
    return PointSpec(
        voxel=voxel,
        tile=tile,
        channels=channels,
        density=density,
        preparation=inputs.preparation,
        tallest=tallest,
        encoding=1 if inputs.preparation else 2,
    )


def _tallest(source: Source, labelling: Labelling, voxel: float) -> float:
    cloud = open_cloud(source)
    for chunk, targets in labelled_chunks(cloud, source, labelling):
        xyz = chunk.xyz() * np.array(cloud.georeference.metres)[:, None]
        if (kept := np.isfinite(xyz).all(axis=0) & (targets != REMOVED)).any():
            return measure_relief(xyz[:, kept][:, :SAMPLED_POINTS], voxel).tall
    return 0.0


def _round(length: float) -> float:
    """The nearest of ten lengths to a decade, so that a few points more or less change nothing."""
    return float(f"{10 ** (round(np.log10(length) * 10) / 10):.2g}")


def _density(source: Source, labelling: Labelling) -> float:
    """Points per square metre of the area that holds any."""
    cloud = open_cloud(source)
    scale = np.array(cloud.georeference.metres)[:2, None]
    occupied: dict[float, set[int]] = {cell: set() for cell in _DENSITY_CELLS_M}
    count = 0
    for chunk, targets in labelled_chunks(cloud, source, labelling):
        xy = chunk.xyz()[:2] * scale
        xy = xy[:, np.isfinite(xy).all(axis=0) & (targets != REMOVED)]
        count += xy.shape[1]
        for cell, cells in list(occupied.items()):
            x, y = np.floor(xy / cell).astype(np.int64)
            cells.update(np.unique((x << 32) + y).tolist())
            if cell < max(occupied) and len(cells) > cloud.count / _POINTS_TO_FILL_A_CELL:
                del occupied[cell]
    return count / max(len(occupied[min(occupied)]), 1) / min(occupied) ** 2
