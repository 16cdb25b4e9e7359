"""Losses on labels with negative marks, which they leave out."""

import torch
from torch import Tensor
from torch.nn import functional


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over labelled elements, and zero if there are none."""
    labels = labels.clamp_min(-1)
    picked = log_softmax(logits).gather(0, labels.clamp_min(0)[None])[0]
    return -(picked * (labels >= 0)).sum() / (labels >= 0).sum().clamp_min(1)


def log_softmax(logits: Tensor) -> Tensor:
    """As (classes, N): with few classes, that layout is several times as fast on a CPU."""
    return logits.float().T.contiguous().log_softmax(0)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """(classes, N), all zero for an element without a label."""
    return (labels == torch.arange(classes, device=labels.device)[:, None]).float()


def segmentation_loss(logits: Tensor, targets: Tensor, with_iou: bool = True) -> Tensor:
    """Cross-entropy plus one minus the mean soft IoU, which keeps rare classes from being given up.

    `targets` are (classes, N) probabilities; an element whose column is zero is left out.
    """
    logs = log_softmax(logits)
    weights, mass = targets.sum(0), targets.sum(1)
    shares = logs.exp()
    shared = (shares * targets).sum(1)
    overlap = shared / ((shares * weights).sum(1) + mass - shared + 1e-6)
    presence = mass / (mass + 100)
    entropy = -(logs * targets).sum() / weights.sum().clamp_min(1)
    return entropy + with_iou * ((1 - overlap) * presence).sum() / presence.sum().clamp_min(1)


def divergence(logits: Tensor, targets: Tensor) -> Tensor:
    """KL(target, softmax(logits)) of each element, for (classes, N) targets."""
    return functional.kl_div(log_softmax(logits), targets, reduction="none").sum(0)
