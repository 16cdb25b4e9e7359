"""Optimisers and learning-rate schedules, by name."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from newfound.core.settings import Training
from newfound.model.network import Network

_WARM_UP = 0.05


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _drops(done: float) -> float:
    return 0.1 ** ((done >= 0.6) + (done >= 0.8))


def _one_cycle(done: float) -> float:
    if done < _WARM_UP:
        return 1 - 0.9 * _cosine(done / _WARM_UP)
    return 1e-4 + (1 - 1e-4) * _cosine((done - _WARM_UP) / (1 - _WARM_UP))


# Each gives the share of the peak rate, from the share of the steps that is done.
SCHEDULES: dict[str, tuple[bool, Callable[[float], float]]] = {
    "cosine": (True, _cosine),  # the flag is for a linear warm-up
    "steps": (False, _drops),
    "warm-steps": (True, _drops),
    "last-step": (False, lambda done: 0.1 ** (done >= 0.5)),  # what is left of `steps` after its first drop
    "one-cycle": (False, _one_cycle),
    "thirds": (False, lambda done: 0.2 ** int(3 * done)),
}


def optimiser(network: Network, training: Training, rate: float) -> torch.optim.Optimizer:
    """Only SGD decays biases and norms, and Adam gives biases twice the rate, as in the papers' programs."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            factor = network.backbone.rate_factor(name.removeprefix("backbone."))
            factor *= 2 if training.optimiser == "adam" and name.endswith("bias") else 1
            decayed = weight.ndim > 1 or training.optimiser == "sgd"
            groups.setdefault((factor, training.weight_decay * decayed), []).append(weight)
    listed = [{"params": own, "lr": rate * factor, "weight_decay": decay} for (factor, decay), own in groups.items()]
    if training.optimiser == "sgd":
        return torch.optim.SGD(listed, momentum=0.9)
    return torch.optim.Adam(listed, betas=(0.9, 0.99), decoupled_weight_decay=training.optimiser == "adamw", fused=True)


def scheduler(optimiser: torch.optim.Optimizer, name: str, steps: int) -> torch.optim.lr_scheduler.LRScheduler:
    warms, share = SCHEDULES[name]
    return torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: share(step / steps) * (min(1, (step + 1) / (_WARM_UP * steps)) if warms else 1)
    )
