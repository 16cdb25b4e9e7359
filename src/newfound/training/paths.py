"""Lets validation weigh a pixel's own spectrum against its context: the backbone's other path, and its neighbours."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from newfound.core.compute import in_threads
from newfound.core.console import say
from newfound.core.crops import UNCHANGED
from newfound.core.settings import Settings
from newfound.model.network import Network
from newfound.scoring.smoothing import Smoothing
from newfound.training.prepared import PreparedData
from newfound.training.sampling import balanced

_SHARES = (0.0, 0.3, 0.5, 0.7, 0.85, 1.0)  # of the context path
_OWN_SAYS = (0.0, 0.1, 0.3)
_AS_ONE = 25  # adjacent pixels that are about as much evidence as one independent one
_SLIGHT = 0.005  # of mIoU
_BATCHES, _CROPS = 16, 2


def weigh_paths(network: Network, data: PreparedData, settings: Settings, device: torch.device) -> None:
    """Drawn patches lie inside large objects, where context and votes look better than they are.

    So the context's share leaves its usual value only for a gain beyond chance. And a pixel gets as much say against
    its neighbours as costs next to nothing, which keeps corners and thin roads where single pixels can be trusted.
    """
    if not hasattr(network.backbone, "path_shares"):
        return
    trial, smoothing = _Trial(network.for_prediction(device), data, settings, device), network.smoothing
    quality = trial.mean_ious([(share, smoothing) for share in _SHARES])
    good = np.compress(quality >= quality.max() - (_AS_ONE / data.val_crops.labelled) ** 0.5, _SHARES)
    context = float(good[np.abs(good - data.kind.defaults.context).argmin()])
    network.backbone.path_shares.copy_(torch.tensor([context, 1 - context]))
    say(f"A label will rest {1 - context:.0%} on the pixel's own bands, and {context:.0%} on its surroundings.")
    if smoothing.voting:
        choices = [smoothing.model_copy(update={"own_say": own_say}) for own_say in _OWN_SAYS]
        quality = trial.mean_ious([(context, choice) for choice in choices])
        network.smoothing = choices[np.flatnonzero(quality >= quality.max() - _SLIGHT)[-1]]


class _Trial:
    """On validation crops that are larger than training's, as the tiles of a prediction will be."""

    def __init__(self, ready: Network, data: PreparedData, settings: Settings, device: torch.device) -> None:
        self.ready, self.device, self.seed, self.classes = ready, device, settings.seed, len(data.classes)
        self.draw = balanced(data.val_crops, _CROPS, 2 * (settings.training.crop or data.crops.size), changes=UNCHANGED)

    def mean_ious(self, choices: Sequence[tuple[float, Smoothing]]) -> np.ndarray:
        """For each share of the context, with its way of voting."""
        batches = in_threads(lambda number: self._confusions(number, choices), range(_BATCHES))
        counts = torch.stack(list(batches)).sum(0).view(-1, self.classes, self.classes).cpu().numpy()
        hits, true = counts.diagonal(axis1=1, axis2=2), counts.sum(2)
        ious = hits / np.maximum(true + counts.sum(1) - hits, 1)
        return np.asarray(ious.sum(1) / max(np.count_nonzero(true[0]), 1))

    @torch.inference_mode()
    def _confusions(self, number: int, choices: Sequence[tuple[float, Smoothing]]) -> Tensor:
        scene = self.draw(np.random.default_rng([self.seed, number, 3])).to(self.device)
        context, spectrum = self.ready(scene).by_path(self.ready.backbone.classifier)
        known = scene.labels >= 0
        found = (way.vote(scene, spectrum.lerp(context, share))[known].argmax(1) for share, way in choices)
        rows = scene.labels[known] * self.classes
        return torch.stack([(rows + columns).bincount(minlength=self.classes**2) for columns in found])
