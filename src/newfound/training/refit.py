"""After learning: refits what the detector stands on, and the threshold, without any old label."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from newfound.core.classes import IGNORED, UNLABELLED
from newfound.core.compute import in_threads
from newfound.core.crops import UNCHANGED, Changes, Crops
from newfound.core.samples import FeatureBank, Samples
from newfound.model.model import Model
from newfound.model.network import Network
from newfound.scoring.calibration import SCORE_BINS, Known, class_weights
from newfound.training.sampling import SAMPLES, balanced, collect

_COMPARED_CROPS = 48
_COMPARED_PER_CROP = 6000


def carry_bank(old: Model, student: Network, crops: Crops, checks: Crops, taught: list[int], seed: int) -> FeatureBank:
    """The remembered samples as the student would see them, with samples of the new labels added.

    Descriptors and frozen features do not move. The rest is carried over by a linear map, fitted on elements of
    the new data that both networks have seen.
    """
    rest = [UNLABELLED] if UNLABELLED in crops.counts else taught
    before, after = (
        collect(network, balanced(crops, 1, None, rest), rest, 4 * SAMPLES, seed) for network in (old.ready, student)
    )

    def moving(samples: Samples) -> Tensor:
        return torch.cat([samples["features"], samples["logits"], torch.ones(len(samples), 1)], 1).double()

    given = moving(before)
    gram = given.T @ given
    solver = torch.linalg.solve(gram + 1e-3 * gram.diag().mean() * torch.eye(len(gram)), given.T)

    def carried(samples: Samples) -> Samples:
        columns = dict(samples.columns)
        for name in {"features", "logits", "other"} & columns.keys():
            start, own = (
                torch.nn.functional.pad(part[name], (0, after[name].shape[1] - part[name].shape[1]))
                for part in (before, samples)
            )
            columns[name] = own + (moving(samples) @ (solver @ (after[name] - start).double())).float()
        return Samples(columns)

    varied = Changes(variety=old.card.settings.training.variety or 0, foreign=old.kind.defaults.foreign_bank)
    train = collect(student, balanced(crops, 2, None, taught, varied), taught, SAMPLES, seed)
    val = collect(student, balanced(checks, 1, None, taught, changes=UNCHANGED), taught, SAMPLES // 4, seed)
    return FeatureBank(
        Samples.join([carried(old.bank.train), train]).at_most(SAMPLES),
        Samples.join([carried(old.bank.val), val]).at_most(SAMPLES // 4),
        carried(old.bank.outliers),
    )


class Comparison:
    """What the old and the new model make of the same crops of the new data."""

    def __init__(self, old: Model, new: Model, crops: Crops, taught: list[int], seen: bool) -> None:
        """If the new model has `seen` these crops, their new objects are augmented, to stand in for others."""
        self.old, self.new, self.taught = old, new, taught
        rest = [UNLABELLED] if UNLABELLED in crops.counts else taught

        def compare(number: int) -> list[np.ndarray]:
            rng = np.random.default_rng(number)
            scene = balanced(
                crops, 1, 2 * crops.size, rest if number % 4 else taught, Changes(augment=seen and not number % 4)
            )(rng)
            usable = np.flatnonzero(scene.valid.numpy() & (scene.labels.numpy() != IGNORED))
            chosen = rng.permutation(usable)[:_COMPARED_PER_CROP]
            (_, before, old_raw), (_, after, new_raw) = old.run(scene), new.run(scene)
            columns = scene.labels, before.logits.argmax(1), after.logits.argmax(1), old_raw, new_raw
            return [column.cpu().numpy()[chosen] for column in columns]

        found = zip(*in_threads(compare, range(_COMPARED_CROPS)), strict=True)
        self.labels, self.before, self.after, self.old_raw, self.new_raw = map(np.concatenate, found)

    def known(self) -> Known:
        """The new data holds the old classes too, unlabelled and mixed with what is still unknown.

        The old calibration says how each old class's scores were distributed, tail included. Weighting the
        unlabelled elements to those distributions makes them stand in for the old validation data.
        """
        earlier, known = self.old.card.calibration, len(self.old.classes)
        assert earlier is not None
        added = np.bincount(self.after, minlength=len(self.new.classes))[known:] / len(self.after)
        added = added.clip(0.01, 0.5 / max(len(added), 1))
        shares = np.concatenate([np.array(earlier.shares) * (1 - added.sum()), added])
        bins = np.digitize(earlier(self.old_raw, self.before), SCORE_BINS) - 1
        weights = np.zeros(len(self.labels))
        for label, importance in enumerate(class_weights(shares)):
            own = self.labels == label if label >= known else (self.labels < known) & (self.after == label)
            weights[own] = importance / max(own.sum(), 1)
            if label < known:
                due, found = np.array(earlier.profiles[label]), np.bincount(bins[own], minlength=len(SCORE_BINS) - 1)
                for place in range(len(due) - 1, 0, -1):  # an empty bin's share goes to the one below
                    due[place - 1] += due[place] * (found[place] == 0)
                weights[own] = importance * due[bins[own]] / found[bins[own]]
        labels = np.where(self.labels >= known, self.labels, self.after)
        kept = weights > 0
        return Known(self.new_raw[kept], labels[kept], self.after[kept], weights[kept], shares)

    def figures(self) -> dict[str, Any]:
        """IoU counts unlabelled elements as negatives, so it is too low where the labels are partial."""
        known, learned, moved = len(self.old.classes), {}, {}
        for label in self.taught:
            truth, found = self.labels == label, self.after == label
            hits = (truth & found).sum()
            iou = float(hits / max((truth | found).sum(), 1)) if label >= known else None
            learned[self.new.classes[label].name] = {"recall": float(hits / max(truth.sum(), 1)), "iou": iou}
        for label, item in enumerate(self.old.classes):
            now = self.after[(self.before == label) & (self.labels == UNLABELLED)]
            changes = {"to_old": (now != label) & (now < known), "to_new": now >= known}
            moved[item.name] = {name: float(changed.mean()) if len(now) else None for name, changed in changes.items()}
        return {"learned": learned, "moved": moved}
