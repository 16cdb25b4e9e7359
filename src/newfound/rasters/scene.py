"""A raster as a scene, whose elements are cells: squares of a few pixels, in row-major order."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from newfound.core.classes import UNLABELLED
from newfound.core.scene import Scene
from newfound.rasters.descriptors import PATCH, box, describe, detail, grey_of
from newfound.rasters.spectrum import Whitening

MULTIPLE = 32  # sizes are padded to this, the coarsest stride of any backbone
_AROUND = 5  # patches to a side of one's surroundings
_OFFSETS = [(down, across) for down in range(-2, 3) for across in range(-2, 3) if down**2 + across**2 <= 5]


def flat(maps: Tensor) -> Tensor:
    """(crops, C, rows, columns) as (elements, C); free if the channels are last in memory."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def as_maps(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The reverse of `flat`, for maps of this (rows, columns)."""
    return values.reshape(-1, *shape, values.shape[1]).permute(0, 3, 1, 2)


def resized(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    if maps.shape[2:] == shape:
        return maps
    if maps.shape[2] % shape[0] == 0 and maps.shape[2] // shape[0] * shape[1] == maps.shape[3]:
        return avg_pool2d(maps, maps.shape[2] // shape[0])
    with torch.autocast(maps.device.type, enabled=False):
        return interpolate(maps, shape, mode="bilinear")


def lift(coarse: tuple[int, ...], fine: tuple[int, ...], values: Tensor) -> Tensor:
    return flat(resized(as_maps(values, coarse), fine))


def as_rgb(bands: Tensor) -> np.ndarray:
    """(..., 3) bytes from (..., bands) scaled values."""
    return (bands[..., [0, 1, 2] if bands.shape[-1] >= 3 else [0, 0, 0]].clamp(0, 1) * 255).byte().cpu().numpy()


class RasterScene(Scene):
    spare: RasterScene | None = None  # further crops, for a detector that compares against some

    def __init__(
        self,
        image: Tensor,
        valid: Tensor,
        targets: Tensor | None,
        cell: int,
        whitening: Whitening | None = None,
        lead: tuple[int, int] = (0, 0),
    ) -> None:
        """The image is (crops, bands, rows, columns), from about 0 to 1, and zero on nodata.

        The scene starts `lead` rows and columns before it.
        """
        above, before = lead
        if any(margin := (before, -(before + image.shape[3]) % MULTIPLE, above, -(above + image.shape[2]) % MULTIPLE)):
            # Repeating the edge keeps the network from seeing a border that the ground does not have.
            image, seen = (pad(image, margin, "replicate"), pad(valid[:, None].byte(), margin, "replicate")[:, 0] > 0)
            valid = pad(valid, margin)
            targets = None if targets is None else pad(targets, margin, value=UNLABELLED)
        else:
            seen = valid
        self.image = image.contiguous(memory_format=torch.channels_last)
        self.seen = seen  # per pixel
        self.cell, self.whitening = cell, whitening
        self.shape = image.shape[2] // cell, image.shape[3] // cell
        self.patch_shape = image.shape[2] // PATCH, image.shape[3] // PATCH
        self.valid = (
            valid[:, ::cell, ::cell].flatten()
            if valid.all()
            else flat(avg_pool2d(valid[:, None].float(), cell))[:, 0] > 0
        )
        self.targets = targets  # per pixel
        self.labels = torch.full((len(self),), UNLABELLED)
        if targets is not None:
            self.labels = targets[:, cell // 2 :: cell, cell // 2 :: cell].flatten().long()
        size = self.shape[0] * self.shape[1]
        self.parts = [slice(start, start + size) for start in range(0, len(self), size)]

    def blanked(self, maps: Tensor) -> Tensor:
        """The same per-pixel maps, set to zero on nodata."""
        return maps if self.seen.all() else maps.mul_(self.seen[:, None])

    @cached_property
    def _means(self) -> Tensor:
        """Of each cell's pixels, with nodata as zero."""
        pixels, cell = self.image.permute(0, 2, 3, 1), self.cell  # pooling is slow for so few bands
        rows = sum((pixels[:, start::cell] for start in range(1, cell)), pixels[:, ::cell])
        sums = sum((rows[:, :, start::cell] for start in range(1, cell)), rows[:, :, ::cell])
        return (sums / cell**2).permute(0, 3, 1, 2)

    @cached_property
    def _grey(self) -> Tensor:
        return grey_of(self.image)

    @cached_property
    def colours(self) -> Tensor:
        """(crops, bands, rows, columns): the mean of each cell's pixels that have data."""
        means = self._means
        return means if self.seen.all() else means / resized(self.seen[:, None].float(), self.shape).clamp_min(1e-3)

    @cached_property
    def spectrum(self) -> Tensor | None:
        if not self.whitening:
            return None
        has_data = flat(resized(self.seen[:, None].float(), self.shape)) > 0 if not self.seen.all() else 1
        return self.whitening(flat(self.colours)) * has_data

    @cached_property
    def descriptors(self) -> Tensor:
        with torch.autocast(self.image.device.type, enabled=False):
            return flat(describe(resized(self._means, self.patch_shape), self._grey, self.seen))

    @cached_property
    def details(self) -> Tensor:
        with torch.autocast(self.image.device.type, enabled=False):
            colour, texture = map(
                flat, detail(self.image.shape[1], self._grey, self.seen, as_maps(self.descriptors, self.patch_shape))
            )
        return torch.cat([colour if self.spectrum is None else self.condense(self.spectrum), texture], 1)

    def relabelled(self, labels: Tensor) -> Self:
        changed = super().relabelled(labels)
        changed.targets = labels.view(-1, *self.shape).repeat_interleave(self.cell, 1).repeat_interleave(self.cell, 2)
        return changed

    def spread(self, values: Tensor) -> Tensor:
        weight = flat(avg_pool2d(self.valid.view(-1, 1, *self.shape).float(), PATCH // self.cell)).square() + 1e-6
        both = lift(self.patch_shape, self.shape, torch.cat([values * weight, weight], 1))
        return both[:, :-1] / both[:, -1:]

    def condense(self, values: Tensor) -> Tensor:
        return flat(resized(as_maps(values, self.shape), self.patch_shape))

    def around(self, values: Tensor) -> Tensor:
        filled = resized(self.seen[:, None].float(), self.patch_shape)
        sums = box(as_maps(values.float(), self.patch_shape) * filled, _AROUND)
        return flat(sums.div_(box(filled, _AROUND).clamp_min(1e-3)))

    def patch_of(self, elements: Tensor) -> Tensor:
        per = PATCH // self.cell
        return elements // self.shape[1] // per * self.patch_shape[1] + elements % self.shape[1] // per

    @property
    def positions(self) -> np.ndarray:
        rows, columns = np.divmod(np.arange(len(self)) % (self.shape[0] * self.shape[1]), self.shape[1])
        return np.stack([columns, rows, np.zeros(len(self))], axis=1, dtype=np.float32)

    def neighbours(self) -> np.ndarray:
        own = np.arange(len(self), dtype=np.int32).reshape(-1, *self.shape)
        usable = np.pad(
            np.where(self.valid.cpu().numpy().reshape(own.shape), own, -1), ((0, 0), (2, 2), (2, 2)), constant_values=-1
        )
        rows, columns = self.shape
        found = np.stack([usable[:, 2 + i : 2 + i + rows, 2 + j : 2 + j + columns] for i, j in _OFFSETS], axis=-1)
        return np.where(found < 0, own[..., None], found).reshape(len(self), -1)

    def smooth(self, values: Tensor, rounds: int = 1) -> Tensor:
        weight = self.valid.view(-1, 1, *self.shape).float()
        both = torch.cat([as_maps(values, self.shape) * weight, weight], 1).contiguous()
        for _ in range(rounds):
            both = box(both, 3)
        return flat(both[:, :-1] / both[:, -1:].clamp_min(1e-12))

    def pool(self, values: Tensor, rounds: int, diffusion: Mapping[str, float]) -> Tensor:
        """Values diffuse between adjacent cells, and hardly at all across a change of colour."""
        colours = self._means.clamp_min(0).sqrt() if self.spectrum is None else as_maps(self.spectrum, self.shape)
        valid, ways = self.valid.view(-1, *self.shape), []
        maps = values.T.clone(memory_format=torch.contiguous_format).view(values.shape[1], -1, *self.shape)
        for axis, size in zip((1, 2), self.shape, strict=True):
            alike = (-colours.diff(dim=axis + 1).square().mean(1) / diffusion["edge"] ** 2).exp()
            both = valid.narrow(axis, 0, size - 1) & valid.narrow(axis, 1, size - 1)
            conduction = (diffusion["conduction"] * alike + diffusion["leak"]) * both
            ways.append((maps.narrow(axis + 1, 0, size - 1), maps.narrow(axis + 1, 1, size - 1), conduction))
        for _ in range(rounds):
            for before, after, conduction in ways:
                flow = (after - before).mul_(conduction)
                before += flow
                after -= flow
        return maps.flatten(1).T
