"""OpenPCS (Oliveira et al., 2021): minus the probabilistic-PCA log-likelihood under the predicted class."""

import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from newfound.core.backbone import Backbone, Output
from newfound.core.samples import FEATURE_LEVELS, FeatureBank, features
from newfound.core.scene import Scene
from newfound.core.settings import Schema
from newfound.detectors.base import Detector


class OpenPcs(Detector):
    """Works on the logits joined with the three finest decoder levels."""

    class Options(Schema):
        components: PositiveInt = 16

    means: Tensor
    axes: Tensor
    variances: Tensor  # along each axis, and last along every other direction

    def __init__(self, backbone: Backbone, options: OpenPcs.Options) -> None:
        super().__init__(backbone, options)
        width = self.classes + sum(backbone.widths[:FEATURE_LEVELS])
        count = min(options.components, width - 1)
        self.register_buffer("means", torch.zeros(self.classes, width))
        self.register_buffer("axes", torch.zeros(self.classes, count, width))
        self.register_buffer("variances", torch.ones(self.classes, count + 1))

    def analysis(self, components: int) -> Any:
        from sklearn.decomposition import PCA

        return PCA(components, svd_solver="full")

    def fit(self, bank: FeatureBank) -> None:
        count = self.axes.shape[1]
        for label, samples in enumerate(bank.train.correct(self.classes)):
            if len(samples) > count:
                fitted = self.analysis(count).fit(
                    torch.cat([samples["logits"], samples["features"]], 1).double().numpy()
                )
                self.means[label], self.axes[label] = (
                    torch.tensor(fitted.mean_),
                    torch.tensor(fitted.components_.copy()),
                )
                self.variances[label] = torch.tensor([*fitted.explained_variance_, fitted.noise_variance_]).clamp_min(
                    1e-8
                )

    def score(self, scene: Scene, output: Output) -> Tensor:
        vectors, predicted = torch.cat([output.logits, features(output).float()], 1), output.logits.argmax(1)
        scores = torch.zeros(len(vectors), device=vectors.device)
        for label in range(self.classes):
            centred = vectors[predicted == label] - self.means[label]
            along = centred @ self.axes[label].T
            scores[predicted == label] = self.strangeness(
                along, centred - along @ self.axes[label], self.variances[label]
            )
        return scores

    def strangeness(self, along: Tensor, residual: Tensor, variances: Tensor) -> Tensor:
        width, rest = residual.shape[1], residual.shape[1] - along.shape[1]
        squares = (along.square() / variances[:-1]).sum(1) + residual.square().sum(1) / variances[-1]
        return (squares + variances[:-1].log().sum() + rest * variances[-1].log() + width * math.log(2 * math.pi)) / 2
