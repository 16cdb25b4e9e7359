"""Optimisers and learning-rate schedules, by name."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import lr_scheduler

from newfound.core.settings import Schedule, Training
from newfound.model.network import Network
from newfound.training.muon import Muon

_WARM_UP = 0.05  # of the steps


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
    adaptive = Muon if training.optimiser == "muon" else torch.optim.Adam
    return adaptive(listed, betas=(0.9, 0.99), decoupled_weight_decay=training.optimiser != "adam", fused=True)


def scheduler(optimiser: torch.optim.Optimizer, name: Schedule, steps: int) -> lr_scheduler.LRScheduler:
    def drops(factor: float, *shares: float) -> lr_scheduler.LRScheduler:
        return lr_scheduler.MultiStepLR(optimiser, [math.ceil(share * steps) for share in shares], factor)

    def warmed(then: Callable[[], lr_scheduler.LRScheduler]) -> lr_scheduler.LRScheduler:
        warm = math.ceil(_WARM_UP * steps)
        return lr_scheduler.ChainedScheduler([then(), lr_scheduler.LinearLR(optimiser, 1 / warm, total_iters=warm - 1)])

    def one_cycle() -> lr_scheduler.LRScheduler:
        peaks, length = [group["lr"] for group in optimiser.param_groups], max(steps, 2)
        rise = max(_WARM_UP, 1.5 / length)  # PyTorch divides by zero if the rise is one step long
        return lr_scheduler.OneCycleLR(
            optimiser, peaks, length, pct_start=rise, div_factor=10, final_div_factor=1000, cycle_momentum=False
        )

    schedules: dict[str, Callable[[], lr_scheduler.LRScheduler]] = {
        "cosine": lambda: warmed(lambda: lr_scheduler.CosineAnnealingLR(optimiser, steps)),
        "steps": lambda: drops(0.1, 0.6, 0.8),
        "warm-steps": lambda: warmed(lambda: drops(0.1, 0.6, 0.8)),
        "last-step": lambda: drops(0.1, 0.5),  # what is left of `steps` after its first drop
        "one-cycle": one_cycle,
        "thirds": lambda: drops(0.2, 1 / 3, 2 / 3),
    }
    return schedules[name]()
