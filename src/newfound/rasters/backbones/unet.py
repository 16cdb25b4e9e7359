"""CoReSeg's closed-set U-net (Nunes et al., 2022), and the blocks that its other networks share."""

from functools import partial

import torch
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.settings import Settings
from newfound.rasters.scene import RasterScene, flat, lift, resized


def convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def encoder_blocks(inputs: int, width: int) -> nn.ModuleList:
    """Four blocks that each halve the size; the last has dropout."""
    widths = [inputs, width, 2 * width, 4 * width, 8 * width]
    return nn.ModuleList(
        nn.Sequential(convolution(a, b), convolution(b, b), nn.Dropout(0.5 * (b == widths[-1])), nn.MaxPool2d(2))
        for a, b in zip(widths, widths[1:], strict=False)
    )


def decoder_block(inputs: int, middle: int, outputs: int | None = None, dropout: float = 0.5) -> nn.Sequential:
    """Doubles the size if it has `outputs`."""
    block = nn.Sequential(nn.Dropout2d(dropout), convolution(inputs, middle), convolution(middle, middle))
    return block.append(nn.ConvTranspose2d(middle, outputs, 2, stride=2)) if outputs else block


def joined(*maps: Tensor) -> Tensor:
    """Side by side, at the size of the first."""
    return torch.cat([resized(item, maps[0].shape[2:]).to(maps[0].dtype) for item in maps], 1)


def initialise(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


class UNet(Backbone):
    """Skips are taken after pooling and resized back up, so none is at full resolution."""

    learning_rate = 1e-3
    default_width = 64

    def __init__(self, bands: int, classes: int, settings: Settings, fresh: bool = True) -> None:
        super().__init__()
        self.bands = bands
        w = settings.width or self.default_width
        self.encoder = encoder_blocks(bands, w)
        self.centre = decoder_block(8 * w, 16 * w, 8 * w)
        self.decoder = nn.ModuleList(
            [*(decoder_block(4 * n, 2 * n, n) for n in (4 * w, 2 * w, w)), decoder_block(2 * w, w)]
        )
        self.classifier = nn.Linear(w, classes)
        self.widths = [w, w, 2 * w, 4 * w, 8 * w]
        self.map_widths = [w, 2 * w, 4 * w, 8 * w]
        self.deepest_width = 8 * w
        initialise(self)

    def forward(self, scene: RasterScene) -> Output:
        maps = [scene.image - 0.5 * scene.seen[:, None]]
        for block in self.encoder:
            maps.append(block(maps[-1]))
        decoded = [self.centre(maps[-1])]
        for block, skip in zip(self.decoder, reversed(maps), strict=False):
            decoded.insert(0, block(joined(decoded[0], skip)))
        shapes = [tuple(map(min, item.shape[2:], scene.shape, strict=False)) for item in decoded]
        levels = [flat(resized(item, shape)) for item, shape in zip(decoded, shapes, strict=True)]
        lifts = [partial(lift, coarse, fine) for fine, coarse in zip(shapes, shapes[1:], strict=False)]
        deepest = flat(resized(maps[-1], shapes[-1]))
        return Output(self.classifier(levels[0]), levels[0], levels, deepest, lifts, maps[1:])
