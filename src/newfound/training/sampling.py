"""Drawing batches and feature samples from prepared crops."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.classes import OTHER
from newfound.core.compute import in_threads
from newfound.core.crops import AUGMENTED, Changes, Crops
from newfound.core.samples import Samples
from newfound.core.scene import Scene
from newfound.model.network import Network

Draw = Callable[[np.random.Generator], Scene]
SAMPLES = 2000  # of each class, kept in the model
_SAMPLED_BATCHES = 40


def balanced(
    crops: Crops, count: int, size: int | None = None, targets: Sequence[int] = (), changes: Changes = AUGMENTED
) -> Draw:
    """Batches whose crops are centred on each of the targets, or of the classes, equally often."""
    targets = targets or sorted(target for target in crops.counts if target >= 0 or target == OTHER)

    def draw(rng: np.random.Generator) -> Scene:
        return crops.batch(rng, np.resize(rng.permutation(targets), count).tolist(), size or crops.size, changes)

    return draw


def collect(
    network: Network,
    draw: Draw,
    wanted: Sequence[int],
    count: int,
    seed: int,
    score: Callable[[Scene, Output], Tensor] | None = None,
) -> Samples:
    """About `count` samples of each wanted label, spread over many crops. The network is one for prediction."""
    device = next(network.parameters()).device

    def sample(number: int) -> Samples:
        rng = np.random.default_rng([seed, number, 1])
        scene = draw(rng)
        labels = scene.labels.numpy()
        chosen = [
            rng.permutation(np.flatnonzero(labels == label))[: 3 * count // _SAMPLED_BATCHES + 1] for label in wanted
        ]
        with torch.no_grad():
            scene, elements = scene.to(device), torch.from_numpy(np.concatenate(chosen)).to(device)
            samples = Samples.take(scene, output := network(scene), elements)
            if score:
                samples.columns["score"] = score(scene, output)[elements]
        return samples.cpu()

    return Samples.join(list(in_threads(sample, range(_SAMPLED_BATCHES)))).at_most(count)
