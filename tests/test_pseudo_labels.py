import numpy as np
import pytest
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import cKDTree
from sklearn.mixture import GaussianMixture

from newfound.detectors.pseudo_labels import detect_boundary, grow_region


def scene(count=12_000, planted=True, seed=0):
    """Confident points on a floor, with a disc of unsure and varied ones."""
    rng = np.random.default_rng(seed)
    positions = np.column_stack([rng.uniform(0, 10, (count, 2)), np.zeros(count)])
    unknown = planted & (np.linalg.norm(positions[:, :2] - (3, 6), axis=1) < 1)
    confidence = np.where(unknown, rng.uniform(0.2, 0.8, count), rng.normal(0.97, 0.004, count))
    neighbours = cKDTree(positions).query(positions, min(count, 16))[1].reshape(count, -1)
    return positions, neighbours, confidence, unknown


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_object_is_grown_and_then_trimmed(seed):
    positions, neighbours, confidence, unknown = scene(seed=seed)
    region = grow_region(positions, neighbours, confidence, np.argsort(confidence)[:20], margin=1.5)
    assert region[unknown].mean() > 0.98 and unknown[region].mean() < 0.5
    assert confidence[region].mean() > confidence.mean() - 1.5 * confidence.std(ddof=1)
    mask = detect_boundary(positions, neighbours, confidence, region).mask
    assert not (mask & ~region).any()
    assert mask[unknown].mean() > 0.9 and unknown[mask].mean() > 1.3 * unknown[region].mean()


def test_one_step_of_growth_equals_the_formula():
    positions, neighbours, confidence, _ = scene(300)
    seeds = np.argsort(confidence)[:50]
    frontier = np.setdiff1d(neighbours[seeds], seeds)
    distance = np.linalg.norm(positions[frontier] - positions[seeds].mean(0), axis=1)
    typical = np.sort(confidence[seeds])[4:30].mean()
    merit = 0.4 * (1 - (distance - distance.min()) / (np.ptp(distance) + 0.001)) + 0.6 * np.exp(
        -abs(confidence[frontier] - typical)
    )
    expected = {*seeds, *frontier[np.argsort(-merit)[: int(0.4 * len(frontier))]]}
    assert set(np.flatnonzero(grow_region(positions, neighbours, confidence, seeds, margin=99))) == expected


@pytest.mark.parametrize("cut", ["variance", "deviation", "none"])
def test_the_boundary_equals_a_cut_worked_out_edge_by_edge(cut):
    positions, neighbours, confidence, _ = scene(4000)
    region = np.linalg.norm(positions[:, :2] - (3, 6), axis=1) < 2.2
    members, edges = np.flatnonzero(region), []
    for i in members:
        distances = np.linalg.norm(positions[neighbours[i]] - positions[i], axis=1)
        for j, distance in zip(neighbours[i], distances, strict=True):
            if j != i and region[j]:
                nearness = 1 - distance / (distances.max() + 0.001)
                edges.append((0.4 * nearness + 0.6 * np.exp(-abs(confidence[i] - confidence[j])), i, j))
    forest, pieces = DisjointSet(members), DisjointSet(members)
    tree = [(weight, i, j) for weight, i, j in sorted(edges) if forest.merge(i, j)]  # Kruskal's algorithm

    found = detect_boundary(positions, neighbours, confidence, region, cut)
    weights = np.array([weight for weight, _, _ in tree])
    assert np.sort(found.weights) == pytest.approx(weights)
    mixture = GaussianMixture(2, random_state=0).fit(weights[:, None])
    _, mean, variance = max(found.mixture.tolist(), key=lambda row: row[1])
    assert mean == pytest.approx(mixture.means_.max(), abs=0.005)
    limit = {"variance": mean - 2 * variance, "deviation": mean - 2 * variance**0.5, "none": np.inf}[cut]
    for _, i, j in (edge for edge in tree if edge[0] < limit):
        pieces.merge(i, j)
    sizes = [len(piece) for piece in pieces.subsets()] + [1] * len(np.setdiff1d(neighbours[members], members))
    large = [piece for piece in pieces.subsets() if len(piece) > np.mean(sizes) + 2 * np.std(sizes)]
    assert large and set(np.flatnonzero(found.mask)) == set().union(*large)
    assert (found.mask == region).all() == (cut == "none")


def test_a_scene_with_no_unknown_gets_few_pseudo_labels():
    positions, neighbours, confidence, _ = scene(planted=False)
    region = grow_region(positions, neighbours, confidence, np.argsort(confidence)[:20], margin=1.5)
    assert 0.01 < region.mean() < 0.03
    assert detect_boundary(positions, neighbours, confidence, region).mask.sum() < region.sum()


def test_an_empty_frontier_stops_the_growth():
    positions, _, confidence, _ = scene(200)
    alone = np.arange(200)[:, None]
    region = grow_region(positions, alone, confidence, np.array([3, 3, 8]), margin=1.5)
    assert np.flatnonzero(region).tolist() == [3, 8]
    assert not detect_boundary(positions, alone, confidence, region).mask.any()


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("seeds", [[], [0]])
def test_very_few_points_get_no_pseudo_label(count, seeds):
    positions, neighbours, confidence, _ = scene(count)
    region = grow_region(positions, neighbours, confidence, np.array(seeds, int), margin=1.5)
    assert detect_boundary(positions, neighbours, confidence, region).mask.tolist() == [False] * count
