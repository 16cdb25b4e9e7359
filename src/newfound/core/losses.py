"""Losses on labels with negative marks, which they leave out."""

import torch
from torch import Tensor
from torch.nn import functional

_HALF_PRESENT = 100  # elements at which a class counts half in the IoU term; the IoU of a few is noise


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
    entropy = -(logs * targets).sum() / targets.sum().clamp_min(1)
    return entropy + iou_loss(logs.exp(), targets) if with_iou else entropy


def iou_loss(shares: Tensor, targets: Tensor) -> Tensor:
    """One minus the mean soft IoU of (classes, N) probabilities."""
    weights, mass = targets.sum(0), targets.sum(1)
    shared = (shares * targets).sum(1)
    overlap = shared / ((shares * weights).sum(1) + mass - shared + 1e-6)
    presence = mass / (mass + _HALF_PRESENT)
    return ((1 - overlap) * presence).sum() / presence.sum().clamp_min(1)


def divergence(logits: Tensor, targets: Tensor) -> Tensor:
    """KL(target, softmax(logits)) of each element, for (classes, N) targets."""
    return functional.kl_div(log_softmax(logits), targets, reduction="none").sum(0)
