"""An encoder's view of the surroundings, beside a direct path from each element's own spectrum to its label."""

import torch
from torch import Tensor, nn

from newfound.core.backbone import Output
from newfound.core.settings import Settings
from newfound.rasters.backbones.encoder import TimmNet
from newfound.rasters.scene import RasterScene, as_maps

_SPECTRUM_WIDTHS = (64, 16)
_ROWS = 8192  # elements at a time, so that their features stay in the processor's cache


class TwoPaths(TimmNet):
    """Each path is trained to label by itself, and validation then sets their shares.

    Context tells a roof from a road, but with a few drawn patches it learns where those are, not what they are.
    """

    picture_mean: Tensor
    picture_gain: Tensor

    def __init__(self, bands: int, classes: int, settings: Settings, fresh: bool = True) -> None:
        super().__init__(bands, classes, settings, fresh)
        wide, narrow = _SPECTRUM_WIDTHS
        self.spectrum = nn.Sequential(nn.Linear(bands, wide), nn.ReLU(True), nn.Linear(wide, narrow), nn.SiLU())
        self.widths = [self.widths[0] + narrow, *self.widths[1:]]
        self.classifier = nn.Linear(self.widths[0], classes)
        self.register_buffer("path_shares", torch.tensor([0.5, 0.5]))
        own = self.encoder.pretrained_cfg
        self.register_buffer("picture_mean", torch.tensor(own["mean"]).expand(3).clone()[:, None, None])
        self.register_buffer("picture_gain", 1 / torch.tensor(own["std"]).expand(3)[:, None, None])
        if settings.weights == "none":  # or, on small crops, it would learn to lean on the zeros beyond their borders
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d) and layer.padding != (0, 0):
                    layer.padding_mode = "replicate"

    def rate_factor(self, name: str) -> float:
        return 3.0 if name.startswith("spectrum") else super().rate_factor(name)  # small, and without batch norms

    def _inputs(self, scene: RasterScene) -> tuple[Tensor, Tensor]:
        assert scene.spectrum is not None
        pixels = self._three_bands(scene.image).permute(0, 2, 3, 1)
        # Whole rows at a time are several times as fast as three values at a time.
        mean, gain = (own.flatten().repeat(pixels.shape[2]) for own in (self.picture_mean, self.picture_gain))
        picture = torch.addcmul(-mean * gain, pixels.flatten(2), gain).view(pixels.shape).permute(0, 3, 1, 2)
        return scene.blanked(picture), as_maps(scene.spectrum, scene.shape)

    def forward(self, scene: RasterScene) -> Output:
        assert scene.spectrum is not None
        output = self._context(scene)
        output.paths = [output.hidden, torch.cat([self.spectrum(rows) for rows in scene.spectrum.split(_ROWS)])]
        shares = torch.cat(
            [share.expand(path.shape[1]) for path, share in zip(output.paths, self.path_shares, strict=True)]
        )
        output.hidden = torch.cat(output.paths, 1).mul_(shares.to(output.hidden.dtype))
        output.levels[0], output.logits = output.hidden, self.classifier(output.hidden)
        return output
