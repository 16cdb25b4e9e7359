"""The default learner, for data in which only some objects of a new class may be labelled.

The samples of the old classes that the model remembers are certain negatives, and the new labels certain
positives. A probe fitted between the two tells which unlabelled elements are more of the new class. Those are
taught as such. Doubtful ones teach nothing about it, and neither do those that the old model finds strange,
which may be another form of the class. The rest keep the old model's answer.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from newfound.core.backbone import Output
from newfound.core.classes import UNLABELLED
from newfound.core.console import say
from newfound.core.losses import log_softmax, one_hot, segmentation_loss
from newfound.core.probe import Standardise, fit_probe, new_probe, pick
from newfound.core.prototypes import Prototypes, nearest
from newfound.core.samples import Samples
from newfound.core.scene import Scene
from newfound.learners.base import Learner, LearningTask

_NEARLY_ALL = 0.75  # a class with this share of it labelled is taken to be labelled completely
_SURE = 0.7  # the chance above which an unlabelled element is taught as the new class
_DOUBTFUL = 0.15  # the chance above which it is no longer taught as an old one
_STRANGE = 1.3  # an old score that one known element in twenty reaches
_BY_CHANCE = 0.02  # the share of known elements that are strange and look like the new class anyway
_PLAINLY_NEARER = 0.5  # an element at under this share of its distance from the new class is of an old one...
_ORDINARY_ODDS = -2  # ...and its log odds are capped here, which is below _DOUBTFUL
_TRUST = 0.6  # in a finding that was given an old class, since it holds some of its surroundings too
_ENERGY_WEIGHT = 0.02  # small, since a squared difference of logits is far larger than a cross entropy
_SMOOTHING = 2  # rounds; the probe judges each element alone, and is speckled
_CORE = 0.7  # the share of the labelled elements that pass each half of the test that no other class should pass
_MOST_SHARE = 0.9  # of the unlabelled elements, so that the prior odds stay finite


class Likeness(NamedTuple):
    odds: Tensor  # the log odds of the new class against the old ones
    distance: Tensor  # the log distance from the new class
    ordinary: Tensor  # 1 where an element is plainly of an old class


class LookAlikes(nn.Module):
    """Tells the elements that are like one new class from those of the old classes, and from other unknowns."""

    def __init__(self, remembered: Samples, positives: Samples) -> None:
        super().__init__()
        self.standardise, self.typical, self.usual = Standardise(), Prototypes(), Prototypes()
        self.standardise.fit(self._vectors(Samples.join([remembered, positives])))
        old, new = (self.standardise(self._vectors(part)) for part in (remembered, positives))
        self.probe = new_probe(old.shape[1], 2)

        def batch() -> tuple[Tensor, Tensor]:
            rows = pick(len(new))
            labels = torch.cat([torch.zeros_like(rows), torch.ones_like(rows)])
            return torch.cat([old[pick(len(old))], new[rows]]), labels

        fit_probe(self.probe, batch)
        self.typical.fit(positives.label_free, positives["labels"])
        self.usual.fit(remembered.label_free, remembered["labels"])
        self.farthest = float(self(positives).distance.quantile(0.99))

    @staticmethod
    def _vectors(samples: Samples) -> Tensor:
        return torch.cat([samples["features"], samples.label_free], 1)

    def forward(self, samples: Samples) -> Likeness:
        with torch.autocast(samples["labels"].device.type, enabled=False):
            odds = self.probe(self.standardise(self._vectors(samples))).diff(dim=1)[:, 0]
            # Learned features also see what lies nearby, so the ground beside a new object can pass for it.
            free = self.usual.standardise(samples.label_free)
            from_old = nearest(free, self.usual.centres)
            from_new = nearest(free, self.usual.standardise(self.typical.originals()))
            ordinary = from_old < _PLAINLY_NEARER * from_new
            distance = self.typical(self.typical.standardise(samples.label_free))
            return Likeness(odds.where(~ordinary, odds.clamp_max(_ORDINARY_ODDS)), distance, ordinary.float())

    def share(self, positives: Samples, unlabelled: Samples) -> float:
        """The class's share of the unlabelled elements, from how many pass a test that only it passes."""
        own, others = self(positives), self(unlabelled)
        least, most = own.odds.quantile(1 - _CORE), own.distance.quantile(_CORE)

        def passing(part: Likeness) -> float:
            return float(((part.odds >= least) & (part.distance <= most)).float().mean())

        return min(_MOST_SHARE, passing(others) / passing(own)) if passing(own) else 0.0


def _share_of_strange(alike: LookAlikes, unlabelled: Samples) -> float:
    """The share that may be another form of the class: strange to the old model, and nearer to the new class."""
    return float(((unlabelled["score"] > _STRANGE) & (alike(unlabelled).odds > 0)).float().mean()) - _BY_CHANCE


class SparseLabels(Learner):
    def __init__(self, task: LearningTask) -> None:
        super().__init__(task)
        self.score = task.score
        self.partial: dict[int, tuple[LookAlikes, float]] = {}  # with the log odds of each among the unlabelled
        if task.complete or not task.counts.get(UNLABELLED) or not task.new:
            return
        unlabelled = task.sample([UNLABELLED])
        for label in range(self.old, self.classes):
            positives = task.sample([label])
            if len(positives) and len(unlabelled):
                alike = LookAlikes(task.remembered, positives)
                share = alike.share(positives, unlabelled)
                missing = max(share, _share_of_strange(alike, unlabelled)) * task.counts[UNLABELLED]
                labelled = task.counts[label] / (task.counts[label] + missing)
                if labelled < _NEARLY_ALL:
                    self.partial[label] = alike, math.log(max(share, 1e-4) / (1 - share))
                    say(f"Perhaps only {labelled:.0%} of a new class is labelled; its look-alikes will count too.")

    def _chances(self, scene: Scene, teacher: Output) -> Tensor:
        """(new classes, N): how likely each element is to be an unlabelled one of each."""
        device = scene.valid.device
        chances = torch.zeros(self.classes - self.old, len(scene), device=device)
        if not self.partial:
            return chances
        samples = Samples.take(scene, teacher, torch.arange(len(scene), device=device))
        strange = self.score(scene, teacher) > _STRANGE
        for label, (alike, prior) in self.partial.items():
            odds, distance, ordinary = scene.smooth(torch.stack(alike.to(device)(samples), 1), _SMOOTHING).T
            chance = (odds + prior).sigmoid()
            # Both of these are only doubtful: what lies beyond all the labelled ones, and what is strange.
            chance = chance.where(distance < alike.farthest, chance.clamp_max(_SURE))
            chances[label - self.old] = chance.where(~strange | (ordinary > 0.5), chance.clamp_min(_SURE))
        return chances

    def loss(self, scene: Scene, student: Output, teacher: Output) -> Tensor:
        with torch.no_grad():
            chances, own = self._chances(scene, teacher), log_softmax(student.logits).exp()[self.old :]
            new = torch.where(chances > _SURE, 1.0, own * (chances > _DOUBTFUL))
            new = new / new.sum(0).clamp_min(1)
            old = log_softmax(teacher.logits / self.temperature).exp() * (1 - new.sum(0))
            unlabelled = (scene.labels == UNLABELLED) & scene.valid
            trust = torch.where(unlabelled, 0, torch.where((scene.labels >= 0) & (scene.labels < self.old), _TRUST, 1))
            targets = torch.cat([old, new]).lerp(one_hot(scene.labels, self.classes), trust)
            unchanged = unlabelled * (1 - new.sum(0))
        # The size of the logits is evidence of the unknown, and a softmax target alone would let it drift.
        drift = student.logits[:, : self.old].logsumexp(1) - teacher.logits.logsumexp(1)
        return segmentation_loss(student.logits, targets) + _ENERGY_WEIGHT * (drift.square() * unchanged).mean()
