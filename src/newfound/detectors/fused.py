"""The default detector: several kinds of evidence, of which any one can raise the score.

Each kind fails somewhere. Logits miss what resembles a known class, distances between features miss what is
plain and smooth, and synthetic outliers find only what resembles them. Each is therefore measured in standard
deviations over known validation elements and passed through a softplus, so that a reassuring one cannot cancel
an alarming one, and their weighted sum is averaged within objects.

Evidence is `conditional` when it asks, as CoReSeg does, whether an element looks like the class that the network
gives it. An unknown often looks like some known class, but seldom like the same one from every side.
"""

from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.bank import Prototypes
from newfound.core.compute import mixed_precision
from newfound.core.errors import NewfoundError
from newfound.core.probe import Standardise, fit_probe, new_probe, pick
from newfound.core.samples import Memory, Samples, patch_columns
from newfound.core.scene import Scene
from newfound.core.settings import Schema
from newfound.detectors.base import Detector

# On points, the logits' size measured worse than nothing, and features or conditions raised the false alarms.
_FOR_POINTS = {"descriptors": 2, "outliers": 1, "other": 6, "smoothing": 20}
_FOR_RASTERS = {
    "details": 1.5,
    "frozen": 2,
    "features": 2,
    "outliers": 3,
    "energy": 1.5,
    "other": 25,
    "smoothing": 40,
    "conditional": True,
}


class Fused(Detector):
    class Options(Schema):
        """A weight of 0 leaves that evidence out."""

        descriptors: NonNegativeFloat | None = None
        details: NonNegativeFloat | None = None
        frozen: NonNegativeFloat | None = None
        features: NonNegativeFloat | None = None
        outliers: NonNegativeFloat | None = None
        energy: NonNegativeFloat | None = None
        other: NonNegativeFloat | None = None
        smoothing: NonNegativeInt | None = None  # rounds of averaging
        conditional: bool | None = None

    evens_classes = True
    weights: Tensor

    def __init__(self, backbone: Backbone, options: "Fused.Options") -> None:
        super().__init__(backbone, options)
        defaults = _FOR_RASTERS if backbone.map_widths else _FOR_POINTS
        self.wanted = {
            name: weight for name, weight in (defaults | options.model_dump(exclude_none=True)).items() if weight
        }
        self.rounds = int(self.wanted.pop("smoothing", 0))
        self.conditional = bool(self.wanted.pop("conditional", False))
        self.width = backbone.widths[0]
        names = ["descriptors", "frozen", *(name for name in ("details", "features") if name in self.wanted)]
        self.banks: Any = nn.ModuleDict({name: Prototypes() for name in names})
        self.probe = new_probe(1, 1)
        self.scale = Standardise(floor=0)
        self.register_buffer("weights", torch.zeros(0))

    def fit(self, memory: Memory) -> None:
        train, labels = memory.train, memory.train["labels"]
        for name, values in self._banked(train.columns).items():
            self.banks[name].fit(values, labels, self.classes)
        known, synthetic = (self._probed(self._standardised(part.columns)) for part in (train, memory.outliers))
        self.probe = new_probe(known.shape[1], self.classes + 1)

        def batch() -> tuple[Tensor, Tensor]:
            """Outliers are drawn part of the way to known samples, which puts the boundary close round those."""
            rows = pick(len(known))
            between = known[pick(len(known))].lerp(
                synthetic[pick(len(synthetic))], 0.3 + 0.4 * torch.rand(len(rows), 1)
            )
            return torch.cat([known[rows], between]), torch.cat([labels[rows], torch.full_like(rows, self.classes)])

        fit_probe(self.probe, batch)
        reference = Samples.join([memory.val, train.at_most(50)])  # some classes may be missing from validation
        evidence = self._of_patches(reference.columns)
        evidence |= self._of_elements(reference["logits"], reference.columns.get("other"))
        if not evidence:
            raise NewfoundError("the options of fused leave it no evidence; give descriptors a weight")
        self.weights = torch.tensor([float(self.wanted[name]) for name in evidence])
        self.scale.fit(torch.stack(list(evidence.values()), 1))

    def _banked(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        """Of the features, only the finest level's count."""
        return {
            name: columns[name][:, : self.width if name == "features" else None].float()
            for name in self.banks
            if name in columns
        }

    def _standardised(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: self.banks[name].standardise(values) for name, values in self._banked(columns).items()}

    @staticmethod
    def _probed(vectors: dict[str, Tensor]) -> Tensor:
        """A probe that cannot see a patch's surroundings cannot be reassured by them."""
        if "details" in vectors:
            return vectors["details"]
        return torch.cat([vectors[name] for name in ("descriptors", "frozen") if name in vectors], 1)

    def _of_patches(self, columns: dict[str, Tensor]) -> dict[str, Tensor]:
        vectors = self._standardised(columns)
        shares = columns["logits"].T.contiguous().softmax(0).T if self.conditional else None
        evidence = {name: self.banks[name](values, shares) for name, values in vectors.items() if name in self.wanted}
        if "outliers" in self.wanted:
            probed = self._probed(vectors)
            with mixed_precision(probed.device):
                logits = self.probe(probed).T.contiguous().float()
            known = logits[:-1].logsumexp(0) if shares is None else (logits[:-1] * shares.T).sum(0)
            evidence["outliers"] = logits[-1] - known
        return evidence

    def _of_elements(self, logits: Tensor, other: Tensor | None) -> dict[str, Tensor]:
        evidence = {}
        if "energy" in self.wanted:
            evidence["energy"] = -logits.T.contiguous().logsumexp(0)
        if "other" in self.wanted and other is not None:
            evidence["other"] = other[:, 0] - logits.T.contiguous().logsumexp(0)
        return evidence

    def score(self, scene: Scene, output: Output) -> Tensor:
        columns = patch_columns(scene, output) | {"logits": scene.condense(output.logits)}
        if "features" in self.wanted:
            columns["features"] = scene.condense(output.levels[0])
        patches = list(self._of_patches(columns).values())
        evidence = [scene.spread(torch.stack(patches, 1))] if patches else []
        evidence += [values[:, None] for values in self._of_elements(output.logits, output.other).values()]
        before = min(2, self.rounds)
        deviations = self.scale(scene.smooth(torch.cat(evidence, 1), before))
        total = nn.functional.softplus(2 * deviations - 1) @ self.weights[:, None]
        return scene.pool(total, self.rounds - before)[:, 0]
