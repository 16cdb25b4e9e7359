"""How a model reads rasters, how that is chosen from the training data, and a raster as the model sees it."""

import math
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
from newfound.rasters.raster import Grid, Raster, Window, sample_windows
from newfound.rasters.scene import MULTIPLE
from newfound.rasters.spectrum import MOST_CHANNELS, Whitening, grouped

_SAME_SIZE = 1.1  # pixel sizes within this factor are not resampled
_MOST_ENLARGED, _MOST_REDUCED = 8, 64
_SURVEYED_FILES = 32
DARK_PERCENTILE = 1
# Where pixels are this coarse, in metres, or have this many bands, a pixel tells much by itself, and is labelled alone.
_COARSE, _MANY_BANDS = 4, 6
_WHITENED_PIXELS = 100_000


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
    # Before format 3 there was none. Models then read every band apart, and labelled by context alone.
    whitening: Whitening | None = None
    by_pixel: bool = False  # whether a pixel tells enough by itself for the defaults that rely on it
    anchored: bool = False  # whether cells lie at fixed places on the map
    follows_edges: bool = False  # whether a pixel sides with the cells of its own colour

    @property
    def channels(self) -> int:
        return len(self.whitening.mean) if self.whitening else len(self.used)

    @property
    def reads_height(self) -> bool:
        return self.has_height and self.used[-1] == self.bands - 1

    @property
    def is_photo(self) -> bool:
        """Whether it has colour alone, besides a height. Such pictures are sharpened and saturated to taste."""
        return not self.by_pixel and self.channels - self.reads_height <= 3

    def scaled(self, values: np.ndarray, channels: int) -> Tensor:
        """(channels, rows, columns) from about 0 to 1. The values, of all the input's bands, may be overwritten."""
        image = torch.from_numpy(values[self.used] if len(self.used) < len(values) else values)
        low = torch.tensor(self.low)[:, None, None]
        image.sub_(low).mul_(1 / (torch.tensor(self.high)[:, None, None] - low)).clamp_(-1, 4)
        return grouped(image, channels, self.reads_height)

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
        steps = [zoom if own != size else 1 for zoom, own, size in zip(zooms, self.shape, raster.shape, strict=True)]
        self.lead = _lead(raster.grid, steps) if spec.anchored and raster.grid.is_placed else (0, 0)
        self.padded_shape = rows + self.lead[0], columns + self.lead[1]

    def scaled(self, values: np.ndarray) -> Tensor:
        if self.spec.ground_metres:
            values[-1] *= self.raster.height_metres
        return self.spec.scaled(values, self.spec.channels)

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
        targets = None
        if self.labels:
            found = self.labels.read(window, shape)
            valid &= found != REMOVED
            targets = torch.from_numpy(np.where(valid, found, np.int16(UNLABELLED)))
        image, mask = self.scaled(values), torch.from_numpy(valid)
        return image if valid.all() else image.masked_fill_(~mask, 0), mask, targets


def _lead(grid: Grid, zooms: Sequence[float]) -> tuple[int, int]:
    """The view's rows and columns back to the last corner of a lattice that starts at the map's origin.

    A network's strides then fall on the same ground, wherever the scene was cut.
    """
    column, row = ~grid.transform @ (0, 0)
    # Corners often lie on whole, half or quarter pixels, where rounding must not depend on the last digit.
    down, across = (
        math.floor(0.37 - place * zoom) % MULTIPLE for place, zoom in zip((row, column), zooms, strict=True)
    )
    return down, across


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
    pixel_size = inputs.pixel_size or (float(np.median(known)) if known else None)
    is_own = not inputs.preparation
    by_pixel = is_own and bool((pixel_size or 0) >= _COARSE or used[: bands - has_height].sum() >= _MANY_BANDS)
    cell = inputs.cell or (1 if by_pixel else 4)
    spec = RasterSpec(
        bands=bands,
        used=np.flatnonzero(used).tolist(),
        has_height=has_height,
        low=low[used].tolist(),
        high=high[used].tolist(),
        pixel_size=pixel_size,
        flips_only=inputs.preparation == "coreseg",
        cell=cell,
        tile=max(inputs.tile or (640 if cell == 1 else 1024), 256),
        ground_metres=True,
        usual=usual.T[used].tolist(),
        darkest=darkest[used].tolist(),
        by_pixel=by_pixel and cell == 1,
        anchored=is_own,
        follows_edges=is_own and cell > 1,
    )
    if is_own:
        some = pixels[:, :: -(-pixels.shape[1] // _WHITENED_PIXELS), None].astype(np.float32)
        spec.whitening = Whitening.fit(spec.scaled(some, min(len(spec.used), MOST_CHANNELS))[..., 0].T)
    return spec
