"""PDF's pseudo-labels on a neighbour graph: region growing (HUA), then boundary detection (GBD).

Neighbours are (N, k) indices, padded with the element's own.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import cKDTree

_NEARNESS, _LIKENESS = 0.4, 0.6
_ADMITTED = 0.4
_FEWEST = 50


def ball(positions: np.ndarray, radius: float, cap: int) -> np.ndarray:
    """Each element's nearest `cap` within the radius."""
    found = cKDTree(positions).query(positions, range(1, cap + 1), distance_upper_bound=radius, workers=-1)[1]
    return np.where(found < len(positions), found, np.arange(len(positions))[:, None])


def grow_region(
    positions: np.ndarray, neighbours: np.ndarray, confidence: np.ndarray, seeds: np.ndarray, margin: float
) -> np.ndarray:
    """HUA: grow from the seeds until the region is big enough and no longer much less confident than the scene."""
    inside, frontier = np.zeros(len(confidence), bool), np.zeros(len(confidence), bool)
    if len(confidence) < 2 or not len(seeds):
        return inside
    limit = confidence.mean() - margin * confidence.std(ddof=1)
    region = added = np.unique(seeds)
    while True:
        inside[added] = frontier[neighbours[added]] = True
        scores = confidence[region]
        if scores.mean() > limit and len(region) > max(0.01 * len(confidence), _FEWEST):
            return inside
        candidates = np.flatnonzero(frontier & ~inside)
        count = int(_ADMITTED * len(candidates))
        if count == 0:
            return inside
        distance = np.linalg.norm(positions[candidates] - positions[region].mean(axis=0), axis=1)
        nearness = 1 - (distance - distance.min()) / (np.ptp(distance) + 1e-3)
        ranks = [max(int(share * len(region)) - 1, 0) for share in (0.1, 0.6)]
        low, high = np.partition(scores, ranks)[ranks]
        likeness = np.exp(-np.abs(confidence[candidates] - scores[(scores >= low) & (scores <= high)].mean()))
        added = candidates[np.argpartition(-(_NEARNESS * nearness + _LIKENESS * likeness), count - 1)[:count]]
        region = np.concatenate([region, added])


@dataclass
class Boundary:
    mask: np.ndarray
    weights: np.ndarray  # of the spanning tree's edges
    mixture: np.ndarray  # two rows of (weight, mean, variance)


def detect_boundary(
    positions: np.ndarray, neighbours: np.ndarray, confidence: np.ndarray, region: np.ndarray, cut: str = "variance"
) -> Boundary:
    """GBD: known elements are alike, so they fall apart when the heavy edges go; the large pieces left are unknown."""
    (members,) = np.nonzero(region)
    size, mask = len(members), np.zeros(len(region), bool)
    place = np.full(len(region), -1)
    place[members] = np.arange(size)
    around = neighbours[members]
    offsets = positions[around] - positions[members, None]
    distance = np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets))
    nearness = 1 - distance / (distance.max(axis=1, keepdims=True, initial=0) + 1e-3)
    weight = _NEARNESS * nearness + _LIKENESS * np.exp(-np.abs(confidence[around] - confidence[members, None]))
    # A list names each neighbour once. SciPy takes the lighter of an edge's two directions.
    rows, slots = np.nonzero(region[around] & (around != members[:, None]))
    if len(rows) < 2:
        return Boundary(mask, np.empty(0), np.empty((0, 3)))
    ends = np.array([rows, place[around[rows, slots]]], np.int32)  # SciPy before 1.17.1 takes no other type here
    tree = minimum_spanning_tree(coo_array((weight[rows, slots], tuple(ends)), (size, size))).tocoo()
    if len(np.unique(tree.data)) < 2:
        return Boundary(mask, tree.data, np.empty((0, 3)))

    mixture = _two_gaussians(tree.data)
    _, middle, variance = mixture[mixture[:, 1].argmax()]
    kept = tree.data < {"variance": middle - 2 * variance, "deviation": middle - 2 * variance**0.5, "none": np.inf}[cut]
    _, pieces = connected_components(
        coo_array((tree.data[kept], (tree.row[kept], tree.col[kept])), (size, size)), directed=False
    )
    sizes = np.bincount(pieces)
    mask[around] = True
    population = np.concatenate([sizes, np.ones(np.count_nonzero(mask & ~region))])
    mask[:] = False
    mask[members] = (sizes > population.mean() + 2 * population.std())[pieces]
    return Boundary(mask, tree.data, mixture)


def _two_gaussians(values: np.ndarray) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    halves = values[values <= values.mean()], values[values > values.mean()]
    start = {
        "weights_init": [len(half) / len(values) for half in halves],
        "means_init": [[half.mean()] for half in halves],
        "precisions_init": [1 / (half.var() + 1e-6) for half in halves],
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = GaussianMixture(2, covariance_type="spherical", **start).fit(values[:, None].astype(np.float64))
    return np.column_stack([fitted.weights_, fitted.means_[:, 0], fitted.covariances_])
