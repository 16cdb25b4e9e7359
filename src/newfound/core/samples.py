"""Feature vectors of a bounded number of elements: what detectors are fitted on, and what `learn` remembers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.scene import Scene

FEATURE_LEVELS = 3


def features(output: Output, levels: int = FEATURE_LEVELS) -> Tensor:
    """The finest decoder levels side by side, at the scene's elements."""
    return torch.cat([output.lifted(values, level) for level, values in enumerate(output.levels[:levels])], 1)


def patch_columns(scene: Scene, output: Output) -> dict[str, Tensor]:
    """What describes each patch without training having shaped it."""
    columns = {"descriptors": scene.descriptors, "details": scene.details, "frozen": output.frozen}
    if output.frozen is not None and scene.spectrum is not None:  # older models have neither spectrum nor use for it
        columns["surroundings"] = scene.around(output.frozen)
    return {name: values for name, values in columns.items() if values is not None}


@dataclass
class Samples:
    """Columns: `labels`, `logits`, `features`, and those of `patch_columns`; `spectrum` and `other` if there are."""

    columns: dict[str, Tensor]

    @classmethod
    def take(cls, scene: Scene, output: Output, elements: Tensor) -> Samples:
        patches = scene.patch_of(elements)
        columns = {"logits": output.logits[elements], "features": features(output)[elements]}
        columns |= {name: values[patches] for name, values in patch_columns(scene, output).items()}
        if scene.spectrum is not None:
            columns["spectrum"] = scene.spectrum[elements]
        if output.other is not None:
            columns["other"] = output.other[elements]
        floats = {name: values.float() for name, values in columns.items()}
        return cls({"labels": scene.labels[elements], **floats})

    @classmethod
    def join(cls, parts: Sequence[Samples]) -> Samples:
        names = set.intersection(*(set(part.columns) for part in parts))
        return cls({name: torch.cat([part[name] for part in parts]) for name in sorted(names)})

    def __getitem__(self, name: str) -> Tensor:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self["labels"])

    @property
    def label_free(self) -> Tensor:
        """Columns that training has not shaped, and that every model file has."""
        return torch.cat([self[name] for name in ("descriptors", "frozen") if name in self.columns], 1)

    def rows(self, index: Tensor) -> Samples:
        return Samples({name: values[index] for name, values in self.columns.items()})

    def cpu(self) -> Samples:
        return Samples({name: values.cpu() for name, values in self.columns.items()})

    def at_most(self, count: int) -> Samples:
        """A random choice of no more than `count` of each label; the same one for the same labels."""
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        labels = self["labels"][order]
        return self.rows(torch.cat([order[:0], *(order[labels == label][:count] for label in labels.unique())]))

    def correct(self, classes: int) -> Iterable[Samples]:
        """For each class, the samples that the network got right, or all of its samples if too few were."""
        for label in range(classes):
            own = self["labels"] == label
            right = own & (self["logits"].argmax(1) == label)
            yield self.rows(right if right.sum() >= 32 else own)


@dataclass
class FeatureBank:
    train: Samples  # of augmented training crops
    val: Samples
    outliers: Samples  # of synthetic outliers
