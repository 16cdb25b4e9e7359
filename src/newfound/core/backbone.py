"""What every backbone offers to detectors and learners."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

Lift = Callable[[Tensor], Tensor]


@dataclass
class Output:
    """Features are (elements of the level, width); level 0 has the scene's own elements."""

    logits: Tensor
    hidden: Tensor  # what the classifier read
    levels: list[Tensor]  # the decoder's output at each level, finest first
    deepest: Tensor  # the encoder's output, at the last level
    lifts: Sequence[Lift]  # lifts[l] carries features from level l + 1 to level l
    maps: list[Tensor] = field(default_factory=list)  # rasters: the encoder's stages, as images
    frozen: Tensor | None = None  # features of the scene's patches that training never changes
    other: Tensor | None = None  # the logit of "none of these", if exhaustive labels taught one
    paths: list[Tensor] = field(default_factory=list)  # if `hidden` joins several: each, before its share is taken

    def detached(self) -> Output:
        """The same values, through which no gradient reaches the backbone."""

        def cut(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(cut, value))
            return value.detach() if isinstance(value, Tensor) else value

        return Output(**{name: cut(value) for name, value in vars(self).items()})

    def by_path(self, head: nn.Linear) -> list[Tensor]:
        """What a layer that reads `hidden` would give if each path in turn had the whole share."""
        paths = self.paths or [self.hidden]
        weights = head.weight.split([path.shape[1] for path in paths], 1)
        return [nn.functional.linear(path.float(), own, head.bias) for path, own in zip(paths, weights, strict=True)]

    def lifted(self, values: Tensor, level: int) -> Tensor:
        """Carry values from `level` to the scene's elements."""
        for lift in reversed(self.lifts[:level]):
            values = lift(values)
        return values


def dense(inputs: int, outputs: int, bias: bool = False) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs, bias=bias), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))


class Up(nn.Module):
    """Merges a coarser level into a finer one: A(fine) + lift(B(coarse))."""

    def __init__(self, fine: int, coarse: int) -> None:
        super().__init__()
        self.fine = dense(fine, fine, bias=True)
        self.coarse = dense(coarse, fine, bias=True)

    def forward(self, fine: Tensor, coarse: Tensor, lift: Lift) -> Tensor:
        return self.fine(fine) + lift(self.coarse(coarse))


class Backbone(nn.Module):
    """Maps a scene to an `Output`."""

    widths: list[int]  # of `Output.levels`
    deepest_width: int  # of `Output.deepest`; 0 if that is the last level itself
    classifier: nn.Linear
    map_widths: Sequence[int] = ()  # of `Output.maps`
    bands: int  # of the image that they were made from
    path_shares: Tensor  # only where `Output.paths` has some
    # What training chooses unless the user does.
    learning_rate = 4e-3
    optimiser = "adamw"
    default_width = 32  # of the first level

    def forward(self, scene: Any) -> Output:
        raise NotImplementedError

    def up_block(self, fine: int, coarse: int) -> nn.Module:
        """A new upsampling block of this backbone's design, called as `Up` is."""
        return Up(fine, coarse)

    def rate_factor(self, name: str) -> float:
        """The share of the learning rate that the named parameter gets."""
        return 1.0
