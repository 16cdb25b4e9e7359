"""The default detector: several kinds of evidence from `scoring/evidence`, each with a weight for fusion.

Logits miss what resembles a known class, distances between features miss what is plain and smooth, and generated
outliers find only what resembles them.

Evidence is `conditional` when it asks, as CoReSeg does, whether an element looks like the class that the network
gives it. An unknown often looks like some known class, but seldom like the same one from every side.
"""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output
from newfound.core.defaults import Defaults
from newfound.core.errors import NewfoundError, not_one_of
from newfound.core.samples import FeatureBank, Samples, patch_columns
from newfound.core.scene import Scene
from newfound.core.settings import Schema
from newfound.detectors.base import Detector
from newfound.scoring.evidence import EVIDENCE
from newfound.scoring.evidence.base import Columns, Setup
from newfound.scoring.fusion import Fusion

_TRAINING_SAMPLES = 50  # of each class, added to the validation samples, from which some classes may be missing


class Fused(Detector):
    fuses = True

    class Options(Schema, extra="allow"):
        """Further keys are the names of evidence, with their weights. A weight of 0 leaves one out."""

        __pydantic_extra__: dict[str, NonNegativeFloat]
        conditional: bool

    @classmethod
    def resolve_options(cls, given: Mapping[str, Any], defaults: Defaults, where: str) -> dict[str, Any]:
        for name in given.keys() - {"conditional", *EVIDENCE.entries}:
            raise NewfoundError(f"{where}: {not_one_of('key', name, ['conditional', 'smoothing', *EVIDENCE.entries])}")
        chosen = {"conditional": defaults.conditional, **defaults.evidence, **given}
        return super().resolve_options(chosen, defaults, where)

    def __init__(self, backbone: Backbone, options: Fused.Options) -> None:
        super().__init__(backbone, options)
        self.weights = {name: weight for name, weight in (options.model_extra or {}).items() if weight}
        setup = Setup(self.classes, backbone.widths[0], set(self.weights))
        # Fusion knows the evidence by its place: patches first, and otherwise as the options list them.
        names = sorted(self.weights, key=lambda name: not EVIDENCE[name].per_patch)
        self.kinds_of_evidence: Any = nn.ModuleDict({name: EVIDENCE[name](setup) for name in names})

    def fit(self, bank: FeatureBank) -> None:
        for evidence in self.kinds_of_evidence.values():
            if evidence.reads in bank.train.columns:
                evidence.fit(bank)

    def fit_fusion(self, fusion: Fusion, bank: FeatureBank) -> None:
        train = bank.train if fusion.settings.by_class else bank.train.at_most(_TRAINING_SAMPLES)
        known = Samples.join([bank.val, train]).columns
        found = self._measure(known, per_patch=True) | self._measure(known, per_patch=False)
        if not found:
            raise NewfoundError("the options of fused leave it no evidence; give descriptors a weight")
        fusion.fit(
            torch.stack(list(found.values()), 1), [self.weights[name] for name in found], known["labels"], self.classes
        )

    def evidence(self, scene: Scene, output: Output) -> Tensor:
        read = {evidence.reads for evidence in self.kinds_of_evidence.values() if evidence.per_patch}
        patches = {"logits": scene.condense(output.logits)} if read else {}
        if read - {"features"}:
            patches |= patch_columns(scene, output)
        if "features" in read:
            patches["features"] = scene.condense(output.levels[0])
        elements = {"logits": output.logits, "features": output.levels[0]}
        if scene.spectrum is not None:
            elements["spectrum"] = scene.spectrum
        if output.other is not None:
            elements["other"] = output.other
        of_patches = list(self._measure(patches, per_patch=True).values())
        spread = [scene.spread(torch.stack(of_patches, 1))] if of_patches else []
        return torch.cat([*spread, *(own[:, None] for own in self._measure(elements, per_patch=False).values())], 1)

    def _measure(self, columns: Columns, per_patch: bool) -> dict[str, Tensor]:
        chosen = {
            name: evidence
            for name, evidence in self.kinds_of_evidence.items()
            if evidence.per_patch == per_patch and evidence.reads in columns
        }
        if self.options.conditional and any(evidence.is_conditional for evidence in chosen.values()):
            columns = {**columns, "shares": columns["logits"].T.contiguous().softmax(0).T}
        return {name: evidence(columns) for name, evidence in chosen.items()}
