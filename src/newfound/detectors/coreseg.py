"""CoReSeg (Nunes et al., 2022): rebuild the image as each known class would look; the least error is the score.

The backbone stays frozen. Two encoders turn a label map into per-pixel FiLM factors for its features.
"""

from collections.abc import Callable, Sequence
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from newfound.core.backbone import Backbone, Output
from newfound.core.classes import UNLABELLED
from newfound.core.compute import mixed_precision
from newfound.core.losses import one_hot
from newfound.core.settings import CropSize
from newfound.detectors.base import Detector, Explanation, Tuning
from newfound.rasters.backbones.unet import convolution, decoder_block, encoder_blocks, initialise, joined
from newfound.rasters.scene import RasterScene, as_rgb, flat, resized

_PROBE = 160  # a constant map this wide has a middle that its edges do not reach
Film = list[tuple[Tensor, Tensor]]


class LabelEncoder(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        first = nn.Sequential(convolution(classes, width), *(convolution(width, width) for _ in range(3)))
        self.blocks = nn.ModuleList([first, *encoder_blocks(width, width)])

    def forward(self, labels: Tensor) -> list[Tensor]:
        return [labels := block(labels) for block in self.blocks]


class Decoder(nn.Module):
    def __init__(self, bands: int, classes: int, w: int, dropout: float) -> None:
        super().__init__()
        sizes = (16 * w, 24 * w, 8 * w), (24 * w, 12 * w, 4 * w), (12 * w, 6 * w, 2 * w), (6 * w, 3 * w, w)
        self.blocks = nn.ModuleList(decoder_block(*size, dropout) for size in sizes)
        self.last = decoder_block(3 * w + classes, w, dropout=dropout)
        self.paint = nn.Conv2d(w, bands, 1)

    def forward(self, maps: list[Tensor], labels: Tensor, film: Film) -> Tensor:
        pairs = [(own, torch.addcmul(beta, gamma, own)) for own, (gamma, beta) in zip(maps, film[1:], strict=True)]
        merged = self.blocks[0](joined(*pairs[3]))
        for block, pair in zip(list(self.blocks)[1:], reversed(pairs), strict=False):
            merged = block(joined(merged, *pair))
        gamma, beta = film[0]
        return self.paint(torch.addcmul(beta, gamma, self.last(joined(merged, labels, *pairs[0])))).float()


class Coreseg(Detector):
    class Options(Tuning):
        """The defaults suit a few minutes on a CPU. The recipes have the paper's."""

        learning_rate: PositiveFloat | None = 0.01
        width: PositiveInt = 6
        match_weight: Annotated[float, Field(gt=0, le=1)] = 0.7
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
        rebuild_unlabelled: bool = False
        spare_crops: PositiveInt = 6  # from which the non-matching labels are chosen
        batch: PositiveInt | None = 8  # in fewer crops, batch norm hides how bright they are
        crop: CropSize | None = 64

    kinds = ("rasters",)
    tuning_share = 0.5
    tunes_backbone = False

    def __init__(self, backbone: Backbone, options: Coreseg.Options) -> None:
        super().__init__(backbone, options)
        width = options.width
        self.adapters = nn.ModuleList(
            nn.Identity() if given == width << level else nn.Conv2d(given, width << level, 1)
            for level, given in enumerate(backbone.map_widths)
        )
        self.gamma, self.beta = LabelEncoder(self.classes, width), LabelEncoder(self.classes, width)
        self.decoder = Decoder(backbone.bands, self.classes, width, options.dropout)
        initialise(self)
        self.to(memory_format=torch.channels_last)
        self._constant: dict[int, Film] = {}

    def train(self, mode: bool = True) -> Coreseg:
        self._constant = {}
        return super().train(mode)

    def widen(self, name: str, old: Tensor, new: Tensor) -> None:
        """The decoder's last block reads the labels between other maps, so the maps after them move up."""
        if name == "decoder.last.1.0.weight":
            after = 2 * self.options.width
            new[:, : old.shape[1] - after], new[:, -after:] = old[:, :-after], old[:, -after:]
        else:
            super().widen(name, old, new)

    def _maps(self, scene: RasterScene, output: Output) -> list[Tensor]:
        rows, columns = scene.image.shape[2:]
        adapted = (adapter(item) for adapter, item in zip(self.adapters, output.maps, strict=True))
        return [resized(item, (rows >> level, columns >> level)) for level, item in enumerate(adapted, 1)]

    def _condition(self, labels: Tensor) -> Tensor:
        return one_hot(labels.flatten(), self.classes).T.reshape(*labels.shape, -1).permute(0, 3, 1, 2)

    def film(self, condition: Tensor) -> Film:
        return list(zip(self.gamma(condition), self.beta(condition), strict=True))

    def batch(self, draw: Callable[[int], RasterScene], count: int) -> RasterScene:
        scene = draw(count)
        scene.spare = draw(self.options.spare_crops)
        return scene

    def loss(self, scene: RasterScene, output: Output) -> Tensor:
        """Under its own labels a crop is rebuilt as itself, and under the least similar spare crop's as that crop."""
        spare, maps = scene.spare or scene, self._maps(scene, output)
        assert scene.targets is not None and spare.targets is not None
        own, others = scene.targets.clamp_min(UNLABELLED), spare.targets.clamp_min(UNLABELLED)
        partner = (own[:, None, ::4, ::4] == others[None, :, ::4, ::4]).flatten(2).sum(2).argmin(1)

        def error(labels: Tensor, image: Tensor, counted: Tensor) -> Tensor:
            condition = self._condition(labels)
            counted = counted if self.options.rebuild_unlabelled else counted & (labels >= 0)
            errors = (self.decoder(maps, condition, self.film(condition)) - (image - 0.5)).abs().mean(1)
            return (errors * counted).sum() / counted.sum().clamp_min(1)

        match = error(own, scene.image, scene.seen)
        mismatch = error(
            others[partner], spare.image[partner], scene.seen & spare.seen[partner] & (own != others[partner])
        )
        return self.options.match_weight * match + (1 - self.options.match_weight) * mismatch

    def constant_film(self, label: int, shape: tuple[int, ...]) -> Film:
        """The factors for a map of one class. They are computed once, on a small map whose middle is then repeated."""
        device = self.decoder.paint.weight.device
        if min(shape) < _PROBE:
            return self.film(self._condition(torch.full((1, *shape), label, device=device)))
        if label not in self._constant:
            self._constant[label] = self.film(self._condition(torch.full((1, _PROBE, _PROBE), label, device=device)))
        film = []
        for level, pair in enumerate(self._constant[label]):
            half = (_PROBE >> level) // 2
            places = [torch.arange(size >> level, device=device) for size in shape]
            rows, columns = (p.clamp_max(half) + (p - (len(p) - half)).clamp_min(0) for p in places)
            gamma, beta = (item.permute(0, 2, 3, 1)[:, rows][:, :, columns].permute(0, 3, 1, 2) for item in pair)
            film.append((gamma, beta))
        return film

    def rebuild(self, scene: RasterScene, output: Output) -> list[Tensor]:
        """The image as each class."""
        with mixed_precision(scene.image.device):
            maps = self._maps(scene, output)
            labels = torch.zeros_like(scene.seen, dtype=torch.long)
            return [
                self.decoder(maps, self._condition(labels + label), self.constant_film(label, labels.shape[1:])) + 0.5
                for label in range(self.classes)
            ]

    def _errors(self, scene: RasterScene, output: Output) -> Tensor:
        return torch.stack([(image - scene.image).abs().mean(1) for image in self.rebuild(scene, output)], 1)

    def score(self, scene: RasterScene, output: Output) -> Tensor:
        least, seen = self._errors(scene, output).amin(1, keepdim=True), scene.seen[:, None].float()
        return flat(resized(least * seen, scene.shape) / resized(seen, scene.shape).clamp_min(1e-6))[:, 0]

    def explain(self, batches: Sequence[tuple[RasterScene, Output]], names: Sequence[str]) -> Explanation:  # type: ignore[override]
        errors = torch.cat([flat(self._errors(scene, output)) for scene, output in batches])
        labels = torch.cat([scene.targets.flatten() for scene, _ in batches if scene.targets is not None])
        right = one_hot(labels, self.classes).T > 0
        figures = {"error_under_right_class": float(errors[right].mean())}
        if self.classes > 1:
            figures["error_under_wrong_classes"] = float(errors[~right & (labels >= 0)[:, None]].mean())
        scene, output = batches[0]
        images = dict(
            zip(("input", *(f"as {name}" for name in names)), (scene.image, *self.rebuild(scene, output)), strict=True)
        )
        shown = {
            name: torch.cat(list(interpolate(image[:3], 192)), 1).permute(1, 2, 0) for name, image in images.items()
        }
        return Explanation(figures, {name: as_rgb(image) for name, image in shown.items()})
