"""Which families of generated things the known classes already hold.

Generated trees must not be taught as unknown to a model that knows trees. A random forest learns to tell the families
apart by shape, and is then shown the real classes: a class that mostly looks like one family claims it. Only the
comparison between families counts, so it does not matter that a real tree differs from every generated one.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from newfound.core.classes import OTHER, UNLABELLED
from newfound.points.generated.families import FAMILIES
from newfound.points.generated.placing import add_things, families_at, in_order
from newfound.points.scene import PointScene
from newfound.points.spec import PointSpec
from newfound.points.store import HEIGHT, TARGET

_COMPARED_CROPS, _FAMILIES_IN_A_CROP = 40, 3  # at least twelve things of each family
_RAISED_VOXELS = 0.6  # what is lower is the ground, which is no thing
_VOXELS_OF_A_LABEL = 100  # from each scene
_FEWEST_VOXELS = 30  # of a class, to say what it looks like
_MOSTLY_RAISED = 0.5  # a class that is not is ground or water, and claims nothing
# Shares of a class's votes. Real classes gave their own family 0.5 to 0.9, and another up to 0.38.
_MOST, _MUCH, _A_PART = 0.5, 0.4, 0.2


def labels_of_families(crops: Iterator[np.ndarray], spec: PointSpec, size: int) -> dict[str, int]:
    """The families to generate among these real crops, with the label that each is taught as.

    One that a known class holds is left out, since real ones teach better. Houses are the exception, and are taught as
    that class: a few sites never show every height and shape of building, and generated ones are true to life.
    """
    rng, names = np.random.default_rng(0), families_at(spec.voxel)
    numbers = {name: number for number, name in enumerate(own for own in names if FAMILIES[own].can_be_known)}
    real, generated, coming = [], [], cycle(numbers)
    for table in islice(crops, _COMPARED_CROPS if numbers else 0):
        real.append(PointScene(table, spec))
        table[:, TARGET] = UNLABELLED
        chosen = in_order(islice(coming, _FAMILIES_IN_A_CROP))
        generated.append(PointScene(add_things(table, chosen, numbers, spec, size, rng), spec))
    claims = [
        (share, name, label)
        for label, shares in (_votes(generated, real, len(numbers)) if real else {}).items()
        for name, share in _claimed(dict(zip(numbers, shares, strict=True))).items()
    ]
    claimed = {name: label for _, name, label in sorted(claims)}  # the strongest claim to a family stands
    return {name: claimed.get(name, OTHER) for name in names if name not in claimed or name == "house"}


def _claimed(votes: dict[str, float]) -> dict[str, float]:
    """Of one class's shares of votes, those of the families that it claims. It may be trees and shrubs at once."""
    foliage = {name: votes.get(name, 0) for name in ("tree", "shrub")}
    if sum(foliage.values()) > _MOST:
        return {name: share for name, share in foliage.items() if share > _A_PART}
    return {name: share for name, share in votes.items() if share > (_MOST if name == "house" else _MUCH)}


def _votes(generated: Sequence[PointScene], real: Sequence[PointScene], families: int) -> dict[int, np.ndarray]:
    """For each raised class, the share of it that looks like each family. Generated things are labelled by family."""
    from sklearn.ensemble import ExtraTreesClassifier

    shapes, numbers, _ = _shapes(generated)
    vectors, labels, raised = _shapes(real)
    if not len(numbers) or not len(labels):
        return {}
    forest = ExtraTreesClassifier(30, min_samples_leaf=3, class_weight="balanced", random_state=0)
    guesses = forest.fit(shapes, numbers).predict(vectors)
    return {
        label: np.bincount(guesses[labels == label], minlength=families) / count
        for label, count in zip(*(part.tolist() for part in np.unique(labels, return_counts=True)), strict=True)
        if count >= _FEWEST_VOXELS and raised[label] > _MOSTLY_RAISED
    }


def _shapes(scenes: Sequence[PointScene]) -> tuple[np.ndarray, np.ndarray, dict[int, float]]:
    """Raised voxels' geometry at every scale, their labels, and the share of each label that is raised."""
    rng, vectors, labels = np.random.default_rng(0), [], []
    every = np.concatenate([scene.labels.numpy() for scene in scenes])
    is_raised = [scene.table[:, HEIGHT] > _RAISED_VOXELS for scene in scenes]
    for scene, raised in zip(scenes, is_raised, strict=True):
        own, geometry = scene.labels.numpy(), scene.shape_at_all_scales().numpy()
        for label in np.unique(own[own >= 0]):
            (points,) = np.nonzero((raised & (own == label))[scene.voxel_of])  # so a roof outweighs its thin walls
            chosen = scene.voxel_of[rng.permutation(points)[:_VOXELS_OF_A_LABEL]]
            vectors.append(geometry[chosen])
            labels.append(own[chosen])
    shares = {label: float(np.concatenate(is_raised)[every == label].mean()) for label in np.unique(every).tolist()}
    return np.concatenate(vectors or [np.empty((0, 1))]), np.concatenate(labels or [np.empty(0, int)]), shares
