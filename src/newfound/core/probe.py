"""A small network fitted to feature samples in a second or two."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

_WIDTH, _STEPS, _BATCH, _JITTER = 64, 500, 256, 0.1


class Standardise(nn.Module):
    """Scales each column by its spread, but never one that hardly varies up to the size of the others."""

    mean: Tensor
    gain: Tensor

    def __init__(self, floor: float = 0.1) -> None:
        super().__init__()
        self.floor = floor
        self.register_buffer("mean", torch.zeros(0))
        self.register_buffer("gain", torch.zeros(0))

    def fit(self, samples: Tensor) -> Tensor:
        self.fit_parts([samples])
        return self(samples)

    def fit_parts(self, parts: Sequence[Tensor]) -> None:
        """For groups of columns that will stand side by side, each with its own unit."""
        spreads = [part.std(0, correction=0) for part in parts]
        self.mean = torch.cat([part.mean(0) for part in parts])
        self.gain = torch.cat([1 / (spread + self.floor * spread.mean() + 1e-6) for spread in spreads])

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(-self.mean * self.gain, values, self.gain)


def new_probe(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, _WIDTH), nn.ReLU(True), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(True), nn.Linear(_WIDTH, outputs)
    )


def pick(count: int) -> Tensor:
    """The rows of one random batch."""
    return torch.randint(count, (_BATCH,))


def fit_probe(probe: nn.Module, batch: Callable[[], tuple[Tensor, Tensor]]) -> None:
    """`batch` draws standardised samples with their labels."""
    optimiser = torch.optim.AdamW(probe.requires_grad_().parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=_STEPS)
    with torch.enable_grad():
        for _ in range(_STEPS):
            samples, labels = batch()
            optimiser.zero_grad()
            cross_entropy(probe(samples + _JITTER * torch.randn_like(samples)), labels).backward()
            optimiser.step()
            schedule.step()
    probe.requires_grad_(False)
