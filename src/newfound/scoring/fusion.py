"""The second stage: from several kinds of evidence to one number.

Each kind fails somewhere, so any one must be able to raise the score. Each is measured in standard deviations over
known validation elements and passed through a softplus, so that a reassuring one cannot cancel an alarming one.
"""

from collections.abc import Sequence

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from newfound.core.probe import Standardise
from newfound.core.scene import Scene


class FusionSettings(BaseModel, extra="forbid"):
    denoising: int  # rounds of averaging each evidence over neighbours, since the softplus would rectify its noise
    steepness: float
    shift: float  # each evidence counts as softplus(steepness * deviations - shift)


class Fusion(nn.Module):
    """Until it is fitted, it passes a detector's one score through."""

    weights: Tensor

    def __init__(self, settings: FusionSettings) -> None:
        super().__init__()
        self.settings = settings
        self.scale = Standardise(floor=0)
        self.register_buffer("weights", torch.zeros(0))

    def fit(self, known_evidence: Tensor, weights: Sequence[float]) -> None:
        self.scale.fit(known_evidence)
        self.weights = torch.tensor(list(map(float, weights)))

    def forward(self, scene: Scene, evidence: Tensor) -> Tensor:
        """From (elements, kinds) to (elements, 1)."""
        settings = self.settings
        evidence = scene.smooth(evidence, settings.denoising) if settings.denoising else evidence
        if not len(self.weights):
            return evidence
        alarms = nn.functional.softplus(settings.steepness * self.scale(evidence) - settings.shift)
        return alarms @ self.weights[:, None]
