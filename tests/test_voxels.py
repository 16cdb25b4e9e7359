import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from newfound.core.graph import components
from newfound.findings import runs
from newfound.points import ground
from newfound.points.gather import gather_max
from newfound.points.scene import PointScene
from newfound.points.spec import PointSpec
from newfound.points.surroundings import heights_over_ground
from newfound.points.voxels import build_level

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 400))
def test_voxels_and_neighbours_equal_a_brute_force_search(seed, count):
    table = np.zeros((count, 5), np.float32)
    table[:, :3] = np.random.default_rng(seed).uniform(0, 6, (count, 3))
    level = build_level(table, 1.0, 0.4)
    column = table[:, :2].astype(int)
    lowest = np.array([table[(column == own).all(1), 2].min() for own in column])
    keys = np.column_stack([column, np.floor((table[:, 2] - lowest).astype(float) / 0.4 + 0.0113)])
    cells, expected = np.unique(keys, axis=0, return_inverse=True)
    expected = expected.ravel()  # NumPy 2.0.0 gives a column
    assert (level.parent == expected).all()
    for voxel, (x, y, _) in enumerate(cells):
        assert level.table[voxel] == pytest.approx(table[expected == voxel].mean(0), abs=1e-4)
        for slot, (dx, dy) in enumerate((d for d in np.ndindex(3, 3) if d != (1, 1)), 1):
            rings = [np.flatnonzero((cells[:, :2] == (x + (dx - 1) * k, y + (dy - 1) * k)).all(1)) for k in (1, 2)]
            found = next((ring for ring in rings if len(ring)), np.array([voxel]))
            assert (
                level.neighbours[voxel, slot] == found[np.abs(level.table[found, 2] - level.table[voxel, 2]).argmin()]
            )


@given(seeds, st.sampled_from([torch.float32, torch.bfloat16]))
def test_neighbour_maximum_and_its_gradient_equal_pytorchs(seed, dtype):
    torch.manual_seed(seed)
    values = (torch.randperm(120).view(15, 8) / 8).to(dtype).requires_grad_()
    index, weights = torch.randint(15, (20, 4), dtype=torch.int32), torch.randint(5, (20, 8))
    ours, theirs = gather_max(values, index), values[index.long()].max(1)[0]
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad((result * weights).sum(), values)[0] for result in (ours, theirs)))


@given(seeds)
def test_components_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    neighbours, linked = rng.integers(0, 60, (60, 3)), rng.random((60, 3)) < 0.25
    graph = coo_array((np.ones(linked.sum()), (np.nonzero(linked)[0], neighbours[linked])), (60, 60))
    assert (components(neighbours, linked) == connected_components(graph, directed=False)[1]).all()


@given(st.sets(st.integers(0, 200) | st.integers(0, 2**40), min_size=1))
def test_member_runs_round_trip(numbers):
    assert runs.unpack(runs.pack(np.array(list(numbers)))).tolist() == sorted(numbers)


X, Y = np.mgrid[:150, :150] * np.float32(2)
SHAPES = {
    "flat": 0 * X,
    "steep slope": 0.9 * X + 0.3 * Y,
    "hills": 12 * np.sin(X / 40) * np.cos(Y / 50),
    "quay": 5.0 * (X > 100),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_bare_terrain_is_ground(shape):
    surface = SHAPES[shape].astype(np.float32)
    assert np.quantile(np.abs(ground.terrain(surface, 2.0) - surface), 0.99) < 0.3


@pytest.mark.parametrize("width", [8, 40, 180])
def test_a_flat_roof_of_any_width_is_not_ground(width):
    roof = (np.abs(X - 150) < width / 2) & (np.abs(Y - 150) < width / 2)
    surface = np.where(roof, 11, 0.02 * X).astype(np.float32)
    assert (surface - ground.terrain(surface, 2.0))[roof].min() > 5


@pytest.mark.parametrize(
    "roof", [(X < 46) & (Y < 46), X + Y < 90, (X < 40) & (np.abs(Y - 150) < 50)], ids=["corner", "askew", "side"]
)
def test_a_roof_that_the_edge_of_the_data_cuts_is_not_ground(roof):
    surface = np.where(roof, 7, 0.02 * X).astype(np.float32)
    assert (surface - ground.terrain(surface, 2.0))[roof].min() > 3


@given(seeds, st.floats(0, 0.5))
def test_heights_over_the_ground_correct_the_terrain_on_a_slope_and_under_bushes(seed, slope):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 48, (9000, 2))
    heights = np.where((xy % 12 < 3).all(1), rng.uniform(1, 3, len(xy)), 0)
    z = slope * xy[:, 0] + np.sin(xy[:, 1] / 9) + heights
    coarse = heights + 2 * slope + 0.1 * np.sin(xy[:, 1] / 5)  # as the lowest point of each cell makes them
    level = build_level(np.column_stack([xy, z, coarse, 0 * z]).astype(np.float32), 1.0, None)
    errors = (level.table[:, 3] - heights_over_ground(level))[level.parent] - (coarse - heights)
    assert np.quantile(np.abs(errors), 0.95) < 0.08


def test_low_noise_does_not_pull_the_terrain_down():
    surface = np.zeros((60, 60), np.float32)
    surface[10, 10], surface[30, 30:32] = -40, -6
    assert np.abs(ground.terrain(surface, 2.0)).max() < 0.01


def test_a_lone_point_deep_under_the_terrain_has_finite_inputs():
    table = np.array([[1, 1, 0, 0, -1], [40, 40, -9, -9, -1]], np.float32)
    scene = PointScene(table, PointSpec(voxel=0.5, tile=256, channels=[], density=1, encoding=2))
    assert all(inputs.isfinite().all() for inputs in scene.inputs)
