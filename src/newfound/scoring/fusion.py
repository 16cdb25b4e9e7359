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

_LEAST = 1e-6  # of a sum whose logarithm is taken


class FusionSettings(BaseModel, extra="forbid"):
    denoising: int  # rounds of averaging each evidence over neighbours, since the softplus would rectify its noise
    steepness: float
    shift: float  # each evidence counts as softplus(steepness * deviations - shift)
    by_class: bool  # deviations are from the predicted class's mean, or reeds would outscore unknowns on the ground
    logarithm: bool  # the sum's is taken, so that smoothing spills little of a very strange thing onto its neighbours


class Fusion(nn.Module):
    """Until it is fitted, it passes a detector's one score through."""

    weights: Tensor
    class_means: Tensor

    def __init__(self, settings: FusionSettings) -> None:
        super().__init__()
        self.settings = settings
        self.scale = Standardise(floor=0)
        self.register_buffer("weights", torch.zeros(0))
        self.register_buffer("class_means", torch.zeros(0))

    def fit(self, known_evidence: Tensor, weights: Sequence[float], labels: Tensor, classes: int) -> None:
        if self.settings.by_class:  # a class without samples takes the mean of all
            own = (known_evidence[labels == label] if label in labels else known_evidence for label in range(classes))
            self.class_means = torch.stack([rows.mean(0) for rows in own])
            known_evidence = known_evidence - self.class_means[labels]
        self.scale.fit(known_evidence)
        self.weights = torch.tensor(list(map(float, weights)))

    def forward(self, scene: Scene, evidence: Tensor, logits: Tensor) -> Tensor:
        """From (elements, kinds) to (elements, 1)."""
        settings = self.settings
        if len(self.class_means):
            evidence = evidence - logits.T.contiguous().softmax(0).T @ self.class_means
        evidence = scene.smooth(evidence, settings.denoising) if settings.denoising else evidence
        if not len(self.weights):
            return evidence
        alarms = nn.functional.softplus(settings.steepness * self.scale(evidence) - settings.shift)
        total = alarms @ self.weights[:, None]
        return total.clamp_min(_LEAST).log() if settings.logarithm else total
