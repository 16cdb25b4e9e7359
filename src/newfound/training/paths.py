"""Lets validation weigh a backbone's two paths, context and spectrum, against each other."""

import numpy as np
import torch
from torch import Tensor

from newfound.core.compute import in_threads
from newfound.core.console import say
from newfound.core.crops import UNCHANGED
from newfound.core.settings import Settings
from newfound.model.network import Network
from newfound.training.prepared import PreparedData
from newfound.training.sampling import balanced

_SHARES = (0.0, 0.3, 0.5, 0.7, 0.85, 1.0)  # of the context
_BATCHES = 16
_AS_ONE = 25  # adjacent pixels that are about as much evidence as one independent one


def weigh_paths(network: Network, data: PreparedData, settings: Settings, device: torch.device) -> None:
    """Of the shares whose mIoU is within chance of the best, take the nearest to the usual one for such data.

    A few drawn patches then cannot sway it. They lie inside large objects, where context looks better than it is.
    """
    if not hasattr(network.backbone, "path_shares"):
        return
    quality = _mean_ious(network.for_prediction(device), data, settings, device)
    good = np.compress(quality >= quality.max() - (_AS_ONE / data.val_crops.labelled) ** 0.5, _SHARES)
    context = float(good[np.abs(good - data.kind.defaults.context).argmin()])
    network.backbone.path_shares.copy_(torch.tensor([context, 1 - context]))
    say(f"A label will rest {1 - context:.0%} on the pixel's own bands, and {context:.0%} on its surroundings.")


def _mean_ious(ready: Network, data: PreparedData, settings: Settings, device: torch.device) -> np.ndarray:
    """For each of the shares. The crops are larger than training's, as the tiles of a prediction will be."""
    classes = len(data.classes)
    draw = balanced(data.val_crops, 2, 2 * (settings.training.crop or data.crops.size), changes=UNCHANGED)

    def confusions(number: int) -> Tensor:
        with torch.inference_mode():
            scene = draw(np.random.default_rng([settings.seed, number, 3])).to(device)
            context, spectrum = ready(scene).by_path(ready.backbone.classifier)
            known = scene.labels >= 0
            found = (ready.smoothing.vote(scene, spectrum.lerp(context, share))[known].argmax(1) for share in _SHARES)
            return torch.stack([(scene.labels[known] * classes + own).bincount(minlength=classes**2) for own in found])

    counts = torch.stack(list(in_threads(confusions, range(_BATCHES)))).sum(0).view(-1, classes, classes).cpu().numpy()
    hits, true = counts.diagonal(axis1=1, axis2=2), counts.sum(2)
    return np.asarray((hits / np.maximum(true + counts.sum(1) - hits, 1)).sum(1) / max(np.count_nonzero(true[0]), 1))
