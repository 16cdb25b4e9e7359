"""A backbone with its detector, and the stages that make a raw score of their evidence."""

import copy
import re

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from newfound.core.backbone import Output
from newfound.core.compute import mixed_precision
from newfound.core.kind import Kind
from newfound.core.samples import FeatureBank
from newfound.core.scene import Scene
from newfound.core.settings import Settings
from newfound.detectors import DETECTORS
from newfound.scoring.fusion import Fusion
from newfound.scoring.stages import Scoring


class Network(nn.Module):
    def __init__(
        self, kind: Kind, settings: Settings, scoring: Scoring, classes: int, taught_other: bool, fresh: bool
    ) -> None:
        """The settings are resolved ones. With `taught_other`, one more output learns "none of these"."""
        super().__init__()
        detector = DETECTORS[settings.detector]
        self.backbone = kind.backbone(settings, classes, fresh)
        self.other = nn.Linear(self.backbone.classifier.in_features, 1) if taught_other else None
        self.detector = detector(self.backbone, detector.Options.model_validate(settings.detector_options))
        self.fusion = Fusion(scoring.fusion)
        self.smoothing = scoring.smoothing

    def forward(self, scene: Scene) -> Output:
        with mixed_precision(scene.valid.device):
            output = self.backbone(scene)
        with torch.autocast(scene.valid.device.type, enabled=False):
            output.logits = self.detector.logits(output).float()
            output.other = self.other(output.hidden.float()) if self.other else None
        return output

    def score(self, scene: Scene, output: Output) -> Tensor:
        """The first three stages. Calibration, the fourth, is the model's."""
        evidence = self.detector.evidence(scene, output)
        fused = self.fusion(scene, evidence, output.logits)
        return self.smoothing(scene, fused)[:, 0]

    def fit(self, bank: FeatureBank) -> None:
        """Fit whatever those stages do not learn by gradient."""
        self.detector.fit(bank)
        self.detector.fit_fusion(self.fusion, bank)

    def for_prediction(self, device: torch.device) -> Network:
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
        """Load weights. Those of the detector and of fusion take the size that fitting gave them."""
        for name, tensor in self.state_dict(keep_vars=True).items():
            if name.startswith(("detector.", "fusion.")) and tensor.shape != state[name].shape:
                tensor.data = torch.empty_like(state[name])
        self.load_state_dict(state)
