"""A pretrained timm encoder under a light decoder."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, Self

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.errors import NewfoundError, not_one_of, one_line
from newfound.core.settings import Settings
from newfound.rasters.scene import RasterScene, flat, lift, resized

_STRIDES = (4, 8, 16, 32)
_WIDTH_FACTORS = (1, 2, 3, 4)
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), 0.226  # ImageNet's


def _convolution(inputs: int, outputs: int, size: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Float32Convolution(nn.Conv2d):
    """Stands in during training where bfloat16 has no fast backward pass."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float()).to(input.dtype)


class TimmNet(Backbone):
    """The encoder sees the first three bands; every band also goes straight to each level of the decoder.

    A pretrained encoder's layers down to stride 8 stay frozen. Their features keep what the known classes
    do not need, which is what tells an unknown apart. The later layers are trained only with `tune_encoder`.
    """

    learning_rate = 3e-3
    mean: Tensor

    def __init__(self, bands: int, classes: int, settings: Settings, fresh: bool = True) -> None:
        super().__init__()
        self.encoder = _create(str(settings.backbone), settings.weights if fresh else "none")
        strides, channels = self.encoder.feature_info.reduction(), self.encoder.feature_info.channels()
        self.stages = [_nearest_stage(strides, stride) for stride in _STRIDES]
        self.map_stages = [_nearest_stage(strides, stride // 2) for stride in _STRIDES]
        self.map_widths = [channels[stage] for stage in self.map_stages]
        self.widths = widths = [(settings.width or self.default_width) * factor for factor in _WIDTH_FACTORS]
        self.deepest_width = channels[self.stages[-1]]
        self.skips = nn.ModuleList(
            _convolution(channels[stage], width, 1) for stage, width in zip(self.stages, widths, strict=True)
        )
        self.bands = bands
        self.direct = nn.ModuleList(nn.Conv2d(bands, width, 1, bias=False) for width in widths)
        self.narrow = nn.ModuleList(
            _convolution(coarse, fine, 1) for fine, coarse in zip(widths, widths[1:], strict=False)
        )
        self.blocks = nn.ModuleList(_convolution(width, width, 3) for width in widths)
        self.classifier = nn.Linear(widths[0], classes)
        self.register_buffer("mean", torch.tensor([*_MEAN, *[0.45] * bands][:bands])[:, None, None], persistent=False)
        self.freezes = settings.weights != "none"
        self.is_tuned = bool(settings.training.tune_encoder) or not self.freezes
        self._early: list[nn.Module] | None = None
        self.to(memory_format=torch.channels_last)

    def rate_factor(self, name: str) -> float:
        return 0.3 if self.freezes and name.startswith("encoder") else 1.0

    def train(self, mode: bool = True) -> Self:
        if mode and self.freezes and self._early is None:
            self._early = self._early_layers() if self.is_tuned else [self.encoder]
        super().train(mode)
        for layer in self._early or ():
            layer.requires_grad_(False).eval()
        for layer in self.encoder.modules() if self.is_tuned else ():
            # On a CPU, the gradients of depthwise kernels would take longer than all the rest together.
            if type(layer) in (nn.Conv2d, _Float32Convolution) and layer.groups > 1:
                layer.requires_grad_(not self.freezes)
                slow = mode and (layer.stride != (1, 1) or not self.freezes)
                layer.__class__ = _Float32Convolution if slow else nn.Conv2d
        return self

    def _early_layers(self) -> list[nn.Module]:
        """The layers that the stride-8 features depend on."""
        weights = list(self.encoder.eval().requires_grad_().parameters())
        with torch.enable_grad():
            features = self._encode(torch.zeros(1, 3, 64, 64, device=self.mean.device))[self.stages[1]]
            gradients = torch.autograd.grad(features.sum(), weights, allow_unused=True)
        used = {id(weight) for weight, gradient in zip(weights, gradients, strict=True) if gradient is not None}
        layers = self.encoder.modules()
        return [layer for layer in layers if (own := list(layer.parameters())) and all(id(w) in used for w in own)]

    def _encode(self, image: Tensor) -> list[Tensor]:
        maps = self.encoder(image)
        last = str(getattr(self.encoder, "output_fmt", "")).endswith("NHWC")
        return [item.permute(0, 3, 1, 2) for item in maps] if last else maps

    @staticmethod
    def _three_bands(image: Tensor) -> Tensor:
        return image if image.shape[1] == 3 else image[:, [0, 1, 2] if image.shape[1] > 3 else [0, 0, 0]]

    def _inputs(self, scene: RasterScene) -> tuple[Tensor, Tensor]:
        """The picture that the encoder sees, and the bands that go straight to the decoder."""
        image = scene.blanked((scene.image - self.mean).mul_(1 / _DEVIATION))
        return self._three_bands(image), image

    def forward(self, scene: RasterScene) -> Output:
        output = self._context(scene)
        output.logits = self.classifier(output.hidden)
        return output

    def _context(self, scene: RasterScene) -> Output:
        """All but the logits."""
        picture, bands = self._inputs(scene)
        maps = self._encode(picture)
        shapes = [(picture.shape[2] // stride, picture.shape[3] // stride) for stride in _STRIDES]
        stages = [resized(maps[stage], shape) for stage, shape in zip(self.stages, shapes, strict=True)]
        pooled = [resized(bands, shapes[0])]
        for shape in shapes[1:]:
            pooled.append(resized(pooled[-1], shape))
        decoded: list[Tensor] = []
        for level in reversed(range(len(_STRIDES))):
            merged = self.direct[level](pooled[level]).add_(self.skips[level](stages[level]))
            if decoded:
                merged += resized(self.narrow[level](decoded[0]), shapes[level])
            decoded.insert(0, self.blocks[level](merged))
        decoded[0], shapes[0] = resized(decoded[0], scene.shape), scene.shape
        levels = [flat(item) for item in decoded]
        lifts = [partial(lift, coarse, fine) for fine, coarse in zip(shapes, shapes[1:], strict=False)]
        early = (
            flat(torch.cat([resized(stage, scene.patch_shape) for stage in stages[:2]], 1)) if self.freezes else None
        )
        mapped = [maps[stage] for stage in self.map_stages]
        return Output(torch.empty(0), levels[0], levels, flat(stages[-1]), lifts, mapped, early)


def _nearest_stage(strides: list[int], stride: int) -> int:
    """A plain transformer has one stride throughout; its later blocks then serve the coarser levels."""
    if len(set(strides)) == 1:
        return min(len(strides) - 1, max(0, stride.bit_length() - 4))
    return min(range(len(strides)), key=lambda stage: (abs(strides[stage] / stride - 1), -stage))


def _downloaded(name: str) -> str | None:
    """Weights that are here already are used without asking the hub, which may be slow or out of reach."""
    published = timm.get_pretrained_cfg(name) if timm.is_model_pretrained(name) else None
    found = published and published.hf_hub_id and try_to_load_from_cache(published.hf_hub_id, "model.safetensors")
    return found if found and isinstance(found, str) else None


def _create(name: str, weights: str) -> Any:
    if not timm.is_model(name):
        hint = not_one_of("backbone", name, ["unet", *timm.list_models()]).args[0].split(" Valid:")[0]
        raise NewfoundError(f"{hint} Rasters take unet or the name of a timm encoder")
    options: dict[str, Any] = {"features_only": True, "pretrained": weights != "none"}
    if name.startswith(("vit_", "deit", "eva")):
        options |= {"dynamic_img_size": True, "dynamic_img_pad": True}
    if weights not in ("pretrained", "none"):
        if not Path(weights).is_file():
            raise NewfoundError(f'{weights}: no such file; `weights` is "pretrained", "none" or a file')
        options["pretrained_cfg_overlay"] = {"file": weights}
    elif weights == "pretrained" and (downloaded := _downloaded(name)):
        options["pretrained_cfg_overlay"] = {"file": downloaded, "custom_load": False}
    log = logging.getLogger("timm")
    level = log.level
    log.setLevel(logging.ERROR)  # it reports the classifier's weights as left over
    try:
        return timm.create_model(name, **options)
    except Exception as error:
        raise NewfoundError(
            f"the encoder {name} could not be built or its weights downloaded ({one_line(error)[:160]}); in a "
            '--config file, set weights = "FILE.safetensors" for a local copy, or weights = "none" to go without'
        ) from error
    finally:
        log.setLevel(level)
