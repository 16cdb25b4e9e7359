"""PDF (Xu et al., 2024): a U-decoder learns an unknown logit u from pseudo-labels of uncertain regions.

The loss is CE(z, y) + alpha * CE([z, u], y with the pseudo-labelled elements as the extra class), and the
score is u - logsumexp(z), which ranks as the extra column's softmax probability does.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from newfound.core.backbone import Backbone, Output, dense
from newfound.core.classes import OTHER
from newfound.core.losses import cross_entropy
from newfound.core.scene import Scene
from newfound.detectors.base import Detector, Explanation, Tuning
from newfound.detectors.pseudo_labels import Boundary, ball, detect_boundary, grow_region


class UDecoder(nn.Module):
    """A chain of the backbone's own upsampling blocks, from its encoder's output through its decoder's levels."""

    def __init__(self, backbone: Backbone, chain: bool = True) -> None:
        super().__init__()
        widths = backbone.widths
        coarser = filter(None, [*widths[1:], backbone.deepest_width])
        pairs = zip(widths, coarser, strict=False) if chain else ()
        self.ups = nn.ModuleList(backbone.up_block(fine, coarse) for fine, coarse in pairs)
        self.head = nn.Sequential(dense(widths[0], widths[0], bias=True), nn.Linear(widths[0], 1))

    def forward(self, output: Output) -> Tensor:
        merged = output.deepest.float() if self.ups else output.levels[0].float()
        for up, level, lift in reversed(
            list(zip(self.ups, output.levels, [*output.lifts, nn.Identity()], strict=False))
        ):
            merged = up(level.float(), merged, lift)
        return self.head(merged).float()


class Pdf(Detector):
    class Options(Tuning):
        alpha: NonNegativeFloat = 0.01
        seeds: PositiveInt = 20
        seed_pool: Annotated[float, Field(gt=0, le=1)] = 0.01
        margin: float = 1.5
        radius: PositiveFloat | None = None  # of a ball of neighbours, in elements; by default the scene's own
        cap: PositiveInt = 34  # on that ball
        confidence: Literal["msp", "maxlogit"] = "msp"
        cut: Literal["variance", "deviation", "none"] = "variance"
        # The paper's ablations.
        decoder: Literal["u", "mlp"] = "u"
        joint: bool = True
        pseudo_labels: bool = True
        gbd: bool = True

    tuning_share = 0.64  # 39 rounds after 61
    random_crops = True  # its pseudo-labels must have the chance to meet unlabelled objects

    def __init__(self, backbone: Backbone, options: Pdf.Options) -> None:
        super().__init__(backbone, options)
        self.decoder = UDecoder(backbone, chain=options.decoder == "u")

    def score(self, scene: Scene, output: Output) -> Tensor:
        unknown = self.decoder(output)[:, 0]
        return unknown - output.logits.logsumexp(1) if self.options.joint else unknown

    def loss(self, scene: Scene, output: Output) -> Tensor:
        return cross_entropy(output.logits, scene.labels) + self.open_set_loss(scene, output)

    def open_set_loss(self, scene: Scene, output: Output) -> Tensor:
        options, unknown = self.options, self.decoder(output)
        labels = scene.labels
        if options.pseudo_labels:
            marked = np.concatenate([found.mask for found in self.pseudo_label(scene, output.logits)])
            labels = labels.masked_fill(torch.from_numpy(marked).to(labels.device), self.classes)
        if options.joint:
            return options.alpha * cross_entropy(torch.cat([output.logits, unknown], 1), labels)
        binary = torch.where(labels < 0, labels, (labels == self.classes).long())
        return options.alpha * cross_entropy(torch.cat([torch.zeros_like(unknown), unknown], 1), binary)

    def pseudo_label(self, scene: Scene, logits: Tensor) -> list[Boundary]:
        """For each crop, from its logits alone."""
        options, logits = self.options, logits.detach().T.contiguous()
        tops = logits.amax(0).cpu().numpy()
        confidences = logits.softmax(0).amax(0).cpu().numpy()
        if options.confidence == "maxlogit":
            confidences = (tops - tops.min()) / (np.ptp(tops) + 1e-6)
        everywhere, graph, valid = scene.positions, scene.neighbours(), scene.valid.cpu().numpy()
        found = []
        for part in scene.parts:
            usable = np.flatnonzero(valid[part]) + part.start
            places = np.cumsum(valid[part]) - 1
            positions, confidence = everywhere[usable], confidences[usable]
            neighbours = (
                ball(positions, options.radius, options.cap) if options.radius else places[graph[usable] - part.start]
            )
            pool = np.argsort(tops[usable])[: int(options.seed_pool * len(usable))]
            seeds = pool[torch.randint(len(pool), (options.seeds,)).numpy()] if len(pool) else pool
            region = grow_region(positions, neighbours, confidence, seeds, options.margin)
            boundary = Boundary(region, np.empty(0), np.empty((0, 3)))
            if options.gbd:
                boundary = detect_boundary(positions, neighbours, confidence, region, options.cut)
            mask = np.zeros(part.stop - part.start, bool)
            mask[usable - part.start] = boundary.mask
            found.append(Boundary(mask, boundary.weights, boundary.mixture))
        return found

    def explain(self, batches: Sequence[tuple[Scene, Output]], names: Sequence[str]) -> Explanation:
        found = [crop for scene, output in batches for crop in self.pseudo_label(scene, output.logits)]
        labels = torch.cat([scene.labels for scene, _ in batches]).cpu().numpy()
        marked = np.concatenate([crop.mask for crop in found]) & ((labels >= 0) | (labels == OTHER))
        hits = float((marked & (labels == OTHER)).sum())
        figures = {
            "pseudo_label_precision": hits / max(marked.sum(), 1),
            "pseudo_label_recall": hits / max((labels == OTHER).sum(), 1),
            "pseudo_labelled_share": marked.mean(),
        }
        largest = max(found, key=lambda crop: len(crop.weights) * len(crop.mixture))
        mixture = (largest.weights, largest.mixture) if len(largest.mixture) else None
        return Explanation({name: float(value) for name, value in figures.items()}, mixture=mixture)
