"""A scene: elements with features and neighbours. Elements are voxels, or small squares of pixels."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor


class Scene(ABC):
    """One tile at prediction, or a batch of crops in training. Every per-element tensor has N rows."""

    labels: Tensor  # a class's position, UNLABELLED or OTHER
    valid: Tensor  # false on nodata
    parts: list[slice]  # the elements of each crop

    def __len__(self) -> int:
        return len(self.valid)

    @property
    @abstractmethod
    def descriptors(self) -> Tensor:
        """Geometry, or colour and texture, that no label has shaped. A row describes a patch of elements."""

    @property
    def details(self) -> Tensor | None:
        """Further descriptors of each patch by itself, where the first also take in its surroundings."""
        return None

    @property
    def spectrum(self) -> Tensor | None:
        """Each element's own bands, whitened."""
        return None

    def spread(self, values: Tensor) -> Tensor:
        """Carry (patches, C) values to the elements."""
        return values

    def condense(self, values: Tensor) -> Tensor:
        """Average (N, C) values over each patch."""
        return values

    def around(self, values: Tensor) -> Tensor:
        """Average (patches, C) values over each patch's surroundings."""
        return self.smooth(values)

    def patch_of(self, elements: Tensor) -> Tensor:
        return elements

    @property
    @abstractmethod
    def positions(self) -> np.ndarray:
        """(N, 3), in element widths."""

    @abstractmethod
    def neighbours(self) -> np.ndarray:
        """(N, k) indices within the element's own crop, padded with its own index."""

    @abstractmethod
    def smooth(self, values: Tensor, rounds: int = 1) -> Tensor:
        """Average (N, C) values over neighbours."""

    def pool(self, values: Tensor, rounds: int, diffusion: Mapping[str, float]) -> Tensor:
        """Average (N, 1) values within objects, so that each is flagged whole. Neighbours that touch are one."""
        return self.smooth(values, rounds)

    def relabelled(self, labels: Tensor) -> Self:
        changed = copy.copy(self)
        changed.labels = labels
        return changed

    def to(self, device: torch.device) -> Self:
        moved = copy.copy(self)
        vars(moved).update({name: _move(value, device) for name, value in vars(self).items()})
        return moved


def _move(value: Any, device: torch.device) -> Any:
    if isinstance(value, list):
        return [_move(item, device) for item in value]
    return value.to(device) if isinstance(value, Tensor | Scene) else value
