"""Muon (Jordan et al., 2024), which fits a small network as well as Adam does in about twice the steps."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NARROWEST = 16  # a narrower matrix, such as a classifier's, is left to Adam
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)  # the paper's quintic Newton-Schulz iteration
_ADAM_SIZE = 0.2  # the root mean square of Adam's steps, which these are scaled to so that one rate serves both


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with every singular value near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), matrix = _COEFFICIENTS, matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Adam):
    """Steps each matrix along its orthogonalised momentum, and everything else as Adam does.

    PyTorch's own takes matrices only, and computes in bfloat16, which most processors must emulate.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim == 2 and min(weight.shape) >= _NARROWEST:
                    state = self.state[weight]
                    if not state:
                        state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
                    ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(orthogonalised(ahead), alpha=group["lr"] * _ADAM_SIZE * max(weight.shape) ** 0.5)
                    weight.grad = None  # so that Adam passes it over
        return super().step(closure)
