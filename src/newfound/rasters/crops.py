"""Training crops of rasters, and their augmentation."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from newfound.core.classes import OTHER, REMOVED, UNLABELLED, Labelling
from newfound.core.console import progress
from newfound.core.counts import tally
from newfound.core.crops import ANYWHERE, Changes, Crops, Places
from newfound.core.graph import pick_objects
from newfound.core.source import Source
from newfound.core.spill import Spill
from newfound.rasters.defaults import defaults_for
from newfound.rasters.outliers import paint
from newfound.rasters.scene import RasterScene
from newfound.rasters.spec import RasterSpec, View, open_view

_SQUARE = 128  # pixels to a side of a stored square
_STRIP = 32  # squares read at once
_OFF_CENTRE = 0.4  # of a crop's side: how far from its middle the pixel that it was drawn for may lie
_LOG_ZOOMS = (-0.6, 0.5)  # a crop shows 0.55 to 1.65 times its side, as imagery of another resolution would
_LOG_ZOOMS_OF_KNOWN_SIZE = (-0.3, 0.3)  # such imagery is resampled, so only its objects' own sizes vary
_EXPOSURE, _TINT, _GAMMA = 0.1, 0.02, 0.1  # spreads of the logs: days and cameras differ more in light than in hue
_FOREIGN = 1.4  # times those spreads. With 2, the threshold rose as far as it is allowed to
_SATURATION, _MOST_NOISE, _SHARPENING = 0.35, 0.02, (-0.5, 1.5)  # a spread of logs, a share of the range, and amounts
_TINTED_BANDS = 6  # more bands share as much tint between them, or it would drown a fine spectrum's features
_OUTLIERS, _OUTLIER_SIDE = 16, 96  # generated pictures in a batch, and their side in pixels
_SMALL_OUTLIER_SIDE = 32  # where each pixel is a sample, and may have many bands


class RasterCrops(Crops):
    """Squares of bands are stored as float16, with the targets as one more band and REMOVED on nodata."""

    def __init__(self, sources: Sequence[Source], labelling: Labelling, spec: RasterSpec, scratch: Path | None) -> None:
        self.spec, self.size = spec, defaults_for(spec).crop
        self.counts = {}
        self.squares = Spill((np.float16, (spec.channels + 1, _SQUARE, _SQUARE)), scratch)
        self.grids: list[tuple[int, tuple[int, int]]] = []  # each input's first square, and its shape
        self.listed: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
        self.unmatched = Counter()
        with progress("Preparing", len(sources)) as advance:
            for source in sources:
                with open_view(source, spec, labelling) as view:
                    self._store(view)
                    self.unmatched.update(view.labels.unmatched if view.labels else {})
                advance(1)
        self.places = Places({target: np.array(found) for target, found in self.listed.items()})
        self.area = sum(rows * columns for _, (rows, columns) in self.grids)

    def _store(self, view: View) -> None:
        self.grids.append((self.squares.size, view.shape))
        for top in range(0, view.shape[0], _SQUARE):
            for left in range(0, view.shape[1], _SQUARE * _STRIP):
                image, valid, targets = view.read(top, left, _SQUARE, _SQUARE * _STRIP)
                assert targets is not None
                rows, columns = valid.shape
                strip = torch.zeros(len(image) + 1, _SQUARE, -(-columns // _SQUARE) * _SQUARE, dtype=torch.float16)
                strip[-1] = REMOVED
                strip[:-1, :rows, :columns], strip[-1, :rows, :columns] = image, targets.where(valid, REMOVED)
                self.squares.append(torch.stack(strip.split(_SQUARE, dim=2)).numpy())
                for place, part in enumerate(targets.split(_SQUARE, dim=1)):
                    counts: dict[int, int] = {}
                    tally(part.numpy(), counts)
                    for target, count in counts.items():
                        self.counts[target] = self.counts.get(target, 0) + count
                        self.listed[target].append((len(self.grids) - 1, top, left + place * _SQUARE, count))

    def batch(self, rng: np.random.Generator, targets: Sequence[int], size: int, changes: Changes) -> RasterScene:
        crops = [self._crop(rng, target, size, changes) for target in targets]
        if changes.rescale:
            crops = [_rescale_objects(crop, rng) for crop in crops]
        stack = torch.stack(crops)
        labels = stack[:, -1].short()
        valid = labels != REMOVED
        return RasterScene(
            stack[:, :-1] * valid[:, None], valid, labels.where(valid, UNLABELLED), self.spec.cell, self.spec.whitening
        )

    def outliers(self, rng: np.random.Generator) -> RasterScene:
        side = _SMALL_OUTLIER_SIDE if self.spec.by_pixel else _OUTLIER_SIDE
        image = torch.stack([paint(rng, self.spec.channels, side) for _ in range(_OUTLIERS)])
        labels = torch.full(image[:, 0].shape, OTHER, dtype=torch.int16)
        return RasterScene(image, labels == OTHER, labels, self.spec.cell, self.spec.whitening)

    def _crop(self, rng: np.random.Generator, target: int, size: int, changes: Changes) -> Tensor:
        number, *square = self.places.draw(target, rng)
        side = round(size * self._zoom(rng)) if changes.augment else size
        middle = self._pixel_of(target, number, square, rng) + rng.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2) * side
        last_corner = np.maximum(np.subtract(self.grids[number][1], side), 0)
        top, left = (middle - side / 2).clip(0, last_corner).astype(int).tolist()
        crop = self._read(number, top, left, side)
        if not changes.augment:
            return crop
        crop = _turn_and_flip(_resize(crop, (size, size)), rng)
        if not self.spec.flips_only:
            bands = crop[: self.spec.channels - self.spec.reads_height]
            _vary_light(bands, rng, _FOREIGN if changes.foreign else 1, with_gamma=not self.spec.by_pixel)
            if changes.foreign and self.spec.is_photo:
                _vary_camera(bands, rng)
        return crop

    def _zoom(self, rng: np.random.Generator) -> float:
        if self.spec.flips_only or self.spec.by_pixel:  # resampling would mix the pixels' spectra
            return 1.0
        return float(np.exp(rng.uniform(*_LOG_ZOOMS_OF_KNOWN_SIZE if self.spec.pixel_size else _LOG_ZOOMS)))

    def _pixel_of(self, target: int, number: int, square: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        """The row and column of a random pixel of the target, in the square with this corner."""
        (first, (_, columns)), (top, left) = self.grids[number], square
        targets = self.squares.read(first + top // _SQUARE * math.ceil(columns / _SQUARE) + left // _SQUARE, 1)[0, -1]
        found = np.flatnonzero(targets != REMOVED if target == ANYWHERE else targets == target)
        return np.add(divmod(rng.choice(found), _SQUARE), (top, left))

    def _read(self, number: int, top: int, left: int, side: int) -> Tensor:
        """A square of one input, put together from the stored squares. What lies outside the input is REMOVED."""
        first, (rows, columns) = self.grids[number]
        crop = torch.zeros(self.squares.dtype.shape[0], side, side)
        crop[-1] = REMOVED
        across = math.ceil(columns / _SQUARE)
        start, end = left // _SQUARE, min(math.ceil((left + side) / _SQUARE), across)
        for y in range(top - top % _SQUARE, min(top + side, rows), _SQUARE):
            squares = torch.from_numpy(self.squares.read(first + y // _SQUARE * across + start, end - start))
            strip = torch.cat(list(squares[:, :, max(top - y, 0) : top + side - y]), dim=2)
            part = strip[..., left % _SQUARE : left % _SQUARE + side]
            below = max(y - top, 0)
            crop[:, below : below + part.shape[1], : part.shape[2]] = part
        return crop

    def close(self) -> None:
        self.squares.close()


def _turn_and_flip(crop: Tensor, rng: np.random.Generator) -> Tensor:
    crop = crop.rot90(int(rng.integers(4)), (1, 2))
    return crop.flip(2) if rng.random() < 0.5 else crop


def _vary_light(bands: Tensor, rng: np.random.Generator, strength: float, with_gamma: bool) -> None:
    """Gamma, then exposure and tint, in place. Negative values keep their sign."""
    tint = _TINT * min(1, (_TINTED_BANDS / len(bands)) ** 0.5)
    gains = np.exp(strength * (rng.normal(0, _EXPOSURE) + rng.normal(0, tint, (len(bands), 1, 1))))
    if with_gamma:
        gamma = float(np.exp(strength * rng.normal(0, _GAMMA)))
        raised = bands.abs().add_(1e-6).log_().mul_(gamma).exp_()  # to the power of gamma
        bands.copy_(raised.copysign_(bands))
    bands *= torch.from_numpy(gains).float()


def _vary_camera(bands: Tensor, rng: np.random.Generator) -> None:
    """Saturation, noise and sharpness, in place."""
    colour = bands[:3]
    colour.lerp_(colour.mean(0, keepdim=True), 1 - float(np.exp(rng.normal(0, _SATURATION))))
    bands += torch.from_numpy(rng.standard_normal(bands.shape[1:], np.float32)) * (_MOST_NOISE * rng.random() ** 2)
    bands.lerp_(avg_pool2d(bands, 3, 1, 1, count_include_pad=False), -rng.uniform(*_SHARPENING))


def _resize(crop: Tensor, shape: tuple[int, int]) -> Tensor:
    """Bands smoothly, and the targets to the nearest. Nodata does not darken its neighbours."""
    weighted = torch.cat([crop[:-1], crop[-1:] != REMOVED])
    smooth = interpolate(weighted[None], shape, mode="bilinear")[0]
    return torch.cat(
        [smooth[:-1] / smooth[-1].clamp_min(1e-3), interpolate(crop[None, -1:], shape, mode="nearest-exact")[0]]
    )


def _rescale_objects(crop: Tensor, rng: np.random.Generator) -> Tensor:
    """REAL's synthesis, with connected pieces of one class standing in for instances."""
    from scipy import ndimage

    targets = crop[-1].numpy().copy()
    pieces = np.zeros(targets.shape, np.int64)
    for target in np.unique(targets[targets >= 0]):
        found, _ = ndimage.label(targets == target)
        pieces += np.where(found > 0, found + pieces.max(), 0)
    changed, size = crop.clone(), crop.shape[1]
    for members, factor in pick_objects(pieces, targets, rng):
        centre = [float(axis.mean()) for axis in np.nonzero(members)]
        rows, columns = (np.rint((np.arange(size) - middle) / factor + middle).astype(int) for middle in centre)
        inside = ((rows >= 0) & (rows < size))[:, None] & (columns >= 0) & (columns < size)
        index = np.ix_(rows.clip(0, size - 1), columns.clip(0, size - 1))
        covered = torch.from_numpy(members[index] & inside)
        changed = torch.where(covered, crop[:, index[0], index[1]], changed)
        changed[-1][covered] = OTHER
    return changed
