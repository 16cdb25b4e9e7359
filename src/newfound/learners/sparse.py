"""The default learner, for data in which only some objects of a new class may be labelled.

The samples of the old classes that the model remembers are certain negatives, and the new labels certain
positives. A probe fitted between the two tells which unlabelled elements are more of the new class. Those are
taught as such, doubtful ones teach nothing about it, and the rest keep the old model's answer.
"""

import torch
from torch import Tensor

from newfound.core.backbone import Output
from newfound.core.classes import UNLABELLED
from newfound.core.console import say
from newfound.core.losses import log_softmax, one_hot, segmentation_loss
from newfound.core.probe import Standardise, fit_probe, new_probe, pick
from newfound.core.samples import Samples
from newfound.core.scene import Scene
from newfound.learners.base import Learner, Situation

_NEARLY_ALL = 0.7  # a class with this share of it labelled is taken to be labelled completely
_SURE, _DOUBTFUL = 0.7, 0.15
_ENERGY_WEIGHT = 0.02


def _evidence(samples: Samples) -> Tensor:
    return torch.cat(
        [samples[name] for name in ("features", "descriptors", "frozen") if name in samples.columns], 1
    )


class SparseLabels(Learner):
    def __init__(self, situation: Situation) -> None:
        super().__init__(situation)
        self.priors = torch.zeros(situation.new)  # each new class's share of the unlabelled elements
        if situation.new and not situation.complete and situation.counts.get(UNLABELLED):
            self._fit(situation)

    def _fit(self, situation: Situation) -> None:
        positives, unlabelled = (
            situation.sample(range(self.old, self.classes)),
            situation.sample([UNLABELLED]),
        )
        self.standardise = Standardise()
        self.standardise.fit(_evidence(Samples.join([situation.remembered, positives])))
        old, new, rest = (
            self.standardise(_evidence(part)) for part in (situation.remembered, positives, unlabelled)
        )
        labels = positives["labels"] - self.old + 1
        self.probe = new_probe(old.shape[1], 1 + situation.new)
        if not len(new) or not len(rest):
            return

        def batch() -> tuple[Tensor, Tensor]:
            rows = pick(len(new))
            return torch.cat([old[pick(len(old))], new[rows]]), torch.cat(
                [torch.zeros_like(rows), labels[rows]]
            )

        fit_probe(self.probe, batch)
        for place in labels.unique().tolist():
            # Half of a class scores above the median of its labelled part, and next to nothing else does.
            own, others = (
                (lambda z, k=place: z[:, k] - z[:, 0])(self.probe(part))
                for part in (new[labels == place], rest)
            )
            prior = min(0.9, 2 * float((others > own.median()).float().mean()))
            labelled = situation.counts[self.old + place - 1]
            share = labelled / (labelled + prior * situation.counts[UNLABELLED])
            if share < _NEARLY_ALL:
                self.priors[place - 1] = prior
                say(
                    f"Only about {share:.0%} of a new class seems to be labelled; its look-alikes will count too."
                )

    def _chances(self, scene: Scene, teacher: Output) -> Tensor:
        """(new classes, N): how likely each element is to be an unlabelled one of each."""
        device = scene.valid.device
        if not self.priors.any():
            return torch.zeros(len(self.priors), len(scene), device=device)
        evidence = _evidence(Samples.take(scene, teacher, torch.arange(len(scene), device=device)))
        logits = self.probe.to(device)(self.standardise.to(device)(evidence)).float()
        priors = torch.cat([(1 - self.priors.sum(0, keepdim=True)).clamp_min(0.1), self.priors]).to(device)
        return log_softmax(scene.smooth(logits, 2) + priors.log()).exp()[1:]

    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        with torch.no_grad():
            chances, own = self._chances(scene, teacher), log_softmax(student.logits).exp()[self.old :]
            new = torch.where(chances > _SURE, 1.0, own * (chances > _DOUBTFUL))
            new = new / new.sum(0).clamp_min(1)
            old = log_softmax(teacher.logits / self.temperature).exp() * (1 - new.sum(0))
            unlabelled = (scene.labels == UNLABELLED) & scene.valid
            targets = torch.cat([old, new]).where(unlabelled, one_hot(scene.labels, self.classes))
            unchanged = unlabelled * (1 - new.sum(0))
        # The size of the logits is evidence of the unknown, and a softmax target alone would let it drift.
        drift = student.logits[:, : self.old].logsumexp(1) - teacher.logits.logsumexp(1)
        return (
            segmentation_loss(student.logits, targets) + _ENERGY_WEIGHT * (drift.square() * unchanged).mean()
        )
