"""How a model reads rasters, how that is chosen from the training data, and a raster as the model sees it."""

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
from newfound.rasters.raster import Raster, Window, open_raster

_SAME_SIZE = 1.1  # pixel sizes within this factor are not resampled
_MOST_ENLARGED, _MOST_REDUCED = 8, 64
_SURVEYED_FILES = 32
_FAR = 4  # a band's range is named if it is this many times wider or narrower than in training


class RasterRecipe(BaseModel):
    bands: int  # of the input
    used: list[int]  # those that vary
    has_height: bool
    low: list[float]  # of each used band: the value that becomes 0...
    high: list[float]  # ...and 1
    pixel_size: float | None  # metres
    cell: int
    tile: int
    flips_only: bool = False  # CoReSeg's augmentation

    def __str__(self) -> str:
        size = f"pixel {self.pixel_size:.3g} m" if self.pixel_size else "no pixel size"
        ranges = ", ".join(f"{low:.4g} to {high:.4g}" for low, high in zip(self.low, self.high, strict=True))
        bands = f"{len(self.used)} of {self.bands} bands{', the last a height' if self.has_height else ''}"
        return f"{size}, tile {self.tile} pixels, {bands} ({ranges})"


class View:
    """A raster at the model's pixel size, with its bands scaled as in training."""

    def __init__(self, raster: Raster, recipe: RasterRecipe, labels: Labels | None = None) -> None:
        if raster.bands != recipe.bands:
            height = ", the last a height: give it through a dataset file" if recipe.has_height else ""
            raise NewfoundError(f"{raster.name}: has {raster.bands} bands, and the model needs {recipe.bands}{height}")
        self.raster, self.recipe, self.labels = raster, recipe, labels
        zooms = [1.0, 1.0]
        if recipe.pixel_size and raster.pixel_size:
            zooms = [size / recipe.pixel_size for size in raster.pixel_size]
            if max(zooms) > _MOST_ENLARGED or min(zooms) < 1 / _MOST_REDUCED:
                raise NewfoundError(
                    f"{raster.name}: its pixels are {raster.pixel_size[1]:.3g} m and the model's "
                    f"{recipe.pixel_size:.3g} m, too far apart to resample; train on imagery like it"
                )
        rows, columns = (
            size if 1 / _SAME_SIZE < zoom < _SAME_SIZE else max(1, round(size * zoom))
            for size, zoom in zip(raster.shape, zooms, strict=True)
        )
        self.shape = rows, columns
        self.stretch = (raster.shape[0] / rows, raster.shape[1] / columns)  # the raster's pixels in one of the view's
        self._low = torch.tensor(recipe.low)[:, None, None]
        self._gain = 1 / (torch.tensor(recipe.high)[:, None, None] - self._low)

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
        if len(self.recipe.used) < len(values):
            values = values[self.recipe.used]
        image, mask = torch.from_numpy(values), torch.from_numpy(valid)
        image.sub_(self._low).mul_(self._gain).clamp_(-1, 4)
        return image if valid.all() else image.masked_fill_(~mask, 0), mask, targets


@contextmanager
def open_view(source: Source, recipe: RasterRecipe, labelling: Labelling | None = None) -> Iterator[View]:
    with open_raster(source) as raster, ExitStack() as stack:
        yield View(raster, recipe, stack.enter_context(open_labels(source, raster, labelling)) if labelling else None)


def sample_pixels(raster: Raster, labels: Labels | None = None) -> np.ndarray:
    """(bands, N) valid pixels from windows spread over the raster."""
    found = []
    rows, columns = (min(size, 128) for size in raster.shape)
    for top in np.unique(np.linspace(0, raster.shape[0] - rows, 4).astype(int)).tolist():
        for left in np.unique(np.linspace(0, raster.shape[1] - columns, 4).astype(int)).tolist():
            window = Window(left, top, columns, rows)
            values, valid = raster.read(window)
            if labels:
                valid &= labels.read(window) != REMOVED
            found.append(values[:, valid][:, ::7])
    return np.concatenate(found, axis=1)


def check_range(raster: Raster, recipe: RasterRecipe) -> None:
    """Refuse values on another scale than the training data's, such as 16 bits for 8."""
    if raster.is_bytes and not recipe.has_height and set(recipe.high) == {255}:
        return
    pixels = sample_pixels(raster)
    for band, low, high in zip(recipe.used, recipe.low, recipe.high, strict=True) if pixels.size else ():
        middle, top = np.percentile(pixels[band], (50, 100))
        is_height = recipe.has_height and band == recipe.bands - 1
        dim = not is_height and top > 0 and (top <= 1 and high > 100 or raster.is_bytes and high > _FAR * 255)
        if dim or abs(middle - (low + high) / 2) > _FAR / 2 * (high - low):
            raise NewfoundError(
                f"{raster.name}: band {band + 1} runs from {pixels[band].min():g} to {top:g}, and ran from "
                f"{low:.4g} to {high:.4g} in training; rescale it, or train on imagery like it"
            )


def choose_recipe(sources: Sequence[Source], labelling: Labelling, inputs: Inputs) -> RasterRecipe:
    surveyed = sources[:: -(-len(sources) // _SURVEYED_FILES)]
    facts, sizes, samples = [], [], []
    for source in sources:
        with open_raster(source) as raster:
            facts.append((raster.bands, raster.has_height, raster.is_bytes))
            if facts[-1] != facts[0]:
                raise NewfoundError(
                    f"{source}: its {raster.bands} bands differ in number or type from the {facts[0][0]} of "
                    f"{sources[0]}; give every file the same bands"
                )
            sizes.append(raster.pixel_size)
            if source in surveyed:
                with open_labels(source, raster, labelling) as labels:
                    samples.append(sample_pixels(raster, labels))
    bands, has_height, is_bytes = facts[0]
    pixels = np.concatenate(samples, axis=1)
    varied = [np.ptp(sample, axis=1) > 0 for sample in samples if sample.size and np.ptp(sample, axis=1).any()]
    if not varied:
        raise NewfoundError(f"{sources[0]}: the training rasters are empty or of one colour; check them and --hide")
    used = np.all(varied, axis=0)
    if has_height:  # a tile may well be flat
        used[-1] = np.any(varied, axis=0)[-1]
    low, high = np.percentile(pixels, (0.1, 99.9), axis=1)
    low, high = (np.minimum(low, 0), np.where(high > np.maximum(low, 0), high, np.maximum(pixels.max(axis=1), low + 1)))
    if is_bytes:
        low[: bands - has_height], high[: bands - has_height] = 0, 255
    if has_height and inputs.height_range:
        low[-1], high[-1] = inputs.height_range
    known = [float(np.sqrt(size[0] * size[1])) for size in sizes if size]
    return RasterRecipe(
        bands=bands,
        used=np.flatnonzero(used).tolist(),
        has_height=has_height,
        low=low[used].tolist(),
        high=high[used].tolist(),
        pixel_size=inputs.pixel_size or (float(np.median(known)) if known else None),
        flips_only=inputs.preparation == "coreseg",
        cell=inputs.cell or 4,
        tile=max(inputs.tile or 1024, 256),
    )
