"""How a model reads rasters, how that is chosen from the training data, and a raster as the model sees it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from newfound.core.classes import REMOVED, UNLABELLED, Labelling
from newfound.core.errors import NewfoundError
from newfound.core.settings import Inputs
from newfound.core.source import Source
from newfound.rasters.labels import Labels, open_labels
from newfound.rasters.opening import open_raster
from newfound.rasters.raster import Raster, Window, sample_windows

_SAME_SIZE = 1.1  # pixel sizes within this factor are not resampled
_MOST_ENLARGED, _MOST_REDUCED = 8, 64
_SURVEYED_FILES = 32
DARK_PERCENTILE = 1


class RasterSpec(BaseModel):
    bands: int  # of the input
    used: list[int]  # those that vary
    has_height: bool
    low: list[float]  # of each used band: the value that becomes 0...
    high: list[float]  # ...and 1
    pixel_size: float | None  # metres
    cell: int
    tile: int
    flips_only: bool = False  # CoReSeg's augmentation
    # Before format 3, a map's stretch was ignored and heights were taken as stored.
    ground_metres: bool = False
    usual: list[tuple[float, float]] = []  # of each used band: the range that nearly all training pixels lay in
    darkest: list[float] = []  # of each used band: the highest `DARK_PERCENTILE` of any training image

    def __str__(self) -> str:
        size = f"pixel {self.pixel_size:.3g} m" if self.pixel_size else "no pixel size"
        ranges = ", ".join(f"{low:.4g} to {high:.4g}" for low, high in zip(self.low, self.high, strict=True))
        bands = f"{len(self.used)} of {self.bands} bands{', the last a height' if self.has_height else ''}"
        return f"{size}, tile {self.tile} pixels, {bands} ({ranges})"


class View:
    """A raster at the model's pixel size, with its bands scaled as in training."""

    def __init__(self, raster: Raster, spec: RasterSpec, labels: Labels | None = None) -> None:
        if raster.bands != spec.bands:
            height = ", the last a height: give it through a dataset file" if spec.has_height else ""
            raise NewfoundError(f"{raster.name}: has {raster.bands} bands, and the model needs {spec.bands}{height}")
        self.raster, self.spec, self.labels = raster, spec, labels
        zooms = [1.0, 1.0]
        if spec.pixel_size and (pixel_size := _pixel_size(raster, spec)):
            zooms = [size / spec.pixel_size for size in pixel_size]
            if max(zooms) > _MOST_ENLARGED or min(zooms) < 1 / _MOST_REDUCED:
                raise NewfoundError(
                    f"{raster.name}: its pixels are {pixel_size[1]:.3g} m and the model's {spec.pixel_size:.3g} m, "
                    "too far apart to resample; check its coordinate system, or train on imagery like it"
                )
        rows, columns = (
            size if 1 / _SAME_SIZE < zoom < _SAME_SIZE else max(1, round(size * zoom))
            for size, zoom in zip(raster.shape, zooms, strict=True)
        )
        self.shape = rows, columns
        self.stretch = (raster.shape[0] / rows, raster.shape[1] / columns)  # the raster's pixels in one of the view's
        self._low = torch.tensor(spec.low)[:, None, None]
        self._gain = 1 / (torch.tensor(spec.high)[:, None, None] - self._low)

    def read(self, top: int, left: int, rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """The bands, where they are valid, and the targets, cut off at the view's edge. Nodata is zero."""
        shape = min(rows, self.shape[0] - top), min(columns, self.shape[1] - left)
        window = Window(left, top, shape[1], shape[0])
        if self.shape != self.raster.shape:
            down, across = self.stretch
            y, x = top * down, left * across
            height, width = self.raster.shape
            window = Window(x, y, min(shape[1] * across, width - x), min(shape[0] * down, height - y))
        values, valid = self.raster.read(window, shape)
        if self.spec.ground_metres:
            values[-1] *= self.raster.height_metres
        targets = None
        if self.labels:
            found = self.labels.read(window, shape)
            valid &= found != REMOVED
            targets = torch.from_numpy(np.where(valid, found, np.int16(UNLABELLED)))
        if len(self.spec.used) < len(values):
            values = values[self.spec.used]
        image, mask = torch.from_numpy(values), torch.from_numpy(valid)
        image.sub_(self._low).mul_(self._gain).clamp_(-1, 4)
        return image if valid.all() else image.masked_fill_(~mask, 0), mask, targets


def _pixel_size(raster: Raster, spec: RasterSpec) -> tuple[float, float] | None:
    """An older model that was trained in Web Mercator knows its pixels by their size on the map."""
    grid = raster.grid
    if spec.ground_metres or not spec.pixel_size or not grid.pixel_size or not grid.crs.is_projected:
        return grid.pixel_size
    on_map = abs(grid.transform.determinant) ** 0.5 * grid.crs.units_factor[1]
    return (on_map, on_map) if 1 / _SAME_SIZE < on_map / spec.pixel_size < _SAME_SIZE else grid.pixel_size


@contextmanager
def open_view(source: Source, spec: RasterSpec, labelling: Labelling | None = None) -> Iterator[View]:
    with open_raster(source, spec.bands) as raster, ExitStack() as stack:
        yield View(raster, spec, stack.enter_context(open_labels(source, raster, labelling)) if labelling else None)


def sample_pixels(raster: Raster, ground_metres: bool, labels: Labels | None = None) -> np.ndarray:
    """(bands, N) valid pixels from windows spread over the raster."""
    found = []
    for window in sample_windows(raster.shape):
        values, valid = raster.read(window)
        if labels:
            valid &= labels.read(window) != REMOVED
        found.append(values[:, valid][:, ::7])
    pixels = np.concatenate(found, axis=1)
    pixels[-1] *= raster.height_metres if ground_metres else 1
    return pixels


def _usual_bands(sources: Sequence[Source]) -> int:
    """A file by itself may leave in doubt whether a band that is tagged as alpha is a mask."""
    counts: Counter[int] = Counter()
    for source in sources:
        with open_raster(source) as raster:
            counts[raster.bands] += 1
    return max(counts, key=lambda bands: (counts[bands], bands))


def choose_spec(sources: Sequence[Source], labelling: Labelling, inputs: Inputs) -> RasterSpec:
    surveyed = sources[:: -(-len(sources) // _SURVEYED_FILES)]
    facts, sizes, samples, expected = [], [], [], _usual_bands(surveyed)
    for source in sources:
        with open_raster(source, expected) as raster:
            facts.append((raster.bands, raster.has_height, raster.is_bytes))
            if facts[-1] != facts[0]:
                raise NewfoundError(
                    f"{source}: its {raster.bands} bands differ in number or type from the {facts[0][0]} of "
                    f"{sources[0]}; give every file the same bands"
                )
            sizes.append(raster.grid.pixel_size)
            if source in surveyed:
                with open_labels(source, raster, labelling) as labels:
                    samples.append(sample_pixels(raster, True, labels))
    bands, has_height, is_bytes = facts[0]
    pixels = np.concatenate(samples, axis=1)
    varied = [np.ptp(sample, axis=1) > 0 for sample in samples if sample.size and np.ptp(sample, axis=1).any()]
    if not varied:
        raise NewfoundError(f"{sources[0]}: the training rasters are empty or of one colour; check them and --hide")
    used = np.all(varied, axis=0)
    if has_height:  # a tile may well be flat
        used[-1] = np.any(varied, axis=0)[-1]
    low, high = usual = np.percentile(pixels, (0.1, 99.9), axis=1)
    darkest = np.max([np.percentile(sample, DARK_PERCENTILE, axis=1) for sample in samples if sample.size], axis=0)
    low, high = (np.minimum(low, 0), np.where(high > np.maximum(low, 0), high, np.maximum(pixels.max(axis=1), low + 1)))
    if is_bytes:
        low[: bands - has_height], high[: bands - has_height] = 0, 255
    if has_height and inputs.height_range:
        low[-1], high[-1] = inputs.height_range
    known = [float(np.sqrt(size[0] * size[1])) for size in sizes if size]
    return RasterSpec(
        bands=bands,
        used=np.flatnonzero(used).tolist(),
        has_height=has_height,
        low=low[used].tolist(),
        high=high[used].tolist(),
        pixel_size=inputs.pixel_size or (float(np.median(known)) if known else None),
        flips_only=inputs.preparation == "coreseg",
        cell=inputs.cell or 4,
        tile=max(inputs.tile or 1024, 256),
        ground_metres=True,
        usual=usual.T[used].tolist(),
        darkest=darkest[used].tolist(),
    )
