"""A backbone with its detector."""

import copy
import re

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from newfound.core.backbone import Output
from newfound.core.compute import mixed_precision
from newfound.core.errors import NewfoundError
from newfound.core.kind import Kind
from newfound.core.scene import Scene
from newfound.core.settings import Settings
from newfound.detectors import DETECTORS


class Network(nn.Module):
    def __init__(self, kind: Kind, settings: Settings, classes: int, taught_other: bool, fresh: bool) -> None:
        """With `taught_other`, one more output learns "none of these" from exhaustive labels."""
        super().__init__()
        detector = DETECTORS[settings.detector]
        if kind.name not in detector.kinds:
            raise NewfoundError(f"the {settings.detector} detector does not serve {kind.name}; choose another")
        options = detector.Options.parse(settings.detector_options, f"options of {settings.detector}")
        self.backbone = kind.backbone(settings, classes, fresh)
        self.other = nn.Linear(self.backbone.classifier.in_features, 1) if taught_other else None
        self.detector = detector(self.backbone, options)

    def forward(self, scene: Scene) -> Output:
        with mixed_precision(scene.valid.device):
            output = self.backbone(scene)
        with torch.autocast(scene.valid.device.type, enabled=False):
            output.logits = self.detector.logits(output).float()
            output.other = self.other(output.hidden.float()) if self.other else None
        return output

    def for_prediction(self, device: torch.device) -> "Network":
        """A copy that cannot be trained, with each batch norm folded into the layer before it."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        for module in list(network.modules()):
            children = list(module.named_children())
            for (name, layer), (next_name, norm) in zip(children, children[1:], strict=False):
                # timm calls a convolution and its norm conv and bn, with the same number.
                chained = isinstance(module, nn.Sequential) or re.sub("^conv", "bn", name) == next_name
                if chained and type(layer) is nn.Linear and type(norm) is nn.BatchNorm1d:
                    setattr(module, name, fuse_linear_bn_eval(layer, norm))
                elif chained and type(layer) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                    setattr(module, name, fuse_conv_bn_eval(layer, norm))
                else:
                    continue
                setattr(module, next_name, getattr(norm, "act", nn.Identity()))
        return network.to(device)

    def restore(self, state: dict[str, Tensor]) -> None:
        """Load weights. A detector's take the size that fitting gave them."""
        for name, tensor in self.detector.state_dict(prefix="detector.", keep_vars=True).items():
            if tensor.shape != state[name].shape:
                tensor.data = torch.empty_like(state[name])
        self.load_state_dict(state)
