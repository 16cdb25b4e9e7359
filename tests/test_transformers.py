import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from newfound.detectors.pdf import UDecoder
from newfound.points.backbones import BACKBONES, window_attention
from newfound.points.backbones.kpconv import KERNEL_POINTS, KPConv, influences
from newfound.points.backbones.point_transformer import VectorAttention
from newfound.points.backbones.sampling import Sample, farthest_points

CPU = torch.device("cpu")


def count(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("name", "inputs", "classes", "backbone", "decoder"),
    [
        ("point-transformer", 6, 13, 7_767_729, 792_513),
        ("point-transformer", 9, 20, 7_768_056, 792_513),
        ("stratified-transformer", 6, 13, 8_022_925, 150_337),
        ("stratified-transformer-large", 6, 20, 18_798_572 - 96, 447_553),  # less a batch norm that is never used
    ],
)
def test_parameter_counts_are_the_papers(name, inputs, classes, backbone, decoder):
    built = BACKBONES[name]([inputs], classes, None)
    assert (count(built), count(UDecoder(built))) == (backbone, decoder)


@given(st.integers(0, 999), st.integers(1, 600))
def test_farthest_points_equal_the_plain_algorithm(seed, size):
    xyz = np.random.default_rng(seed).uniform(0, 30, (size, 3)).astype(np.float32)
    xyz, chosen, gaps = xyz[xyz[:, 0].argsort()], [0], np.inf
    while len(chosen) <= size // 4:
        gaps = np.minimum(gaps, ((xyz - xyz[chosen[-1]]) ** 2).sum(1))
        chosen.append(gaps.argmax())
    assert farthest_points(xyz.T.copy(), len(chosen)).tolist() == chosen


def two_crops(side):
    torch.manual_seed(0)
    return Sample((torch.rand(70, 3) * side).numpy(), [slice(0, 45), slice(45, 70)], CPU), (torch.arange(70) >= 45)


def assert_same(fast, plain, layer, features):
    torch.testing.assert_close(fast, plain, atol=2e-5, rtol=1e-4)
    direction, wanted = torch.randn_like(fast), [features, *layer.parameters()]
    for ours, theirs in zip(
        *(torch.autograd.grad((out * direction).sum(), wanted) for out in (fast, plain)), strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


def test_vector_attention_equals_a_loop():
    sample, crop = two_crops(1)
    layer, features, xyz = VectorAttention(16).eval(), torch.randn(70, 16, requires_grad=True), sample.positions
    rows = []
    for i in range(70):
        near = ((xyz - xyz[i]).norm(dim=1) + 99 * (crop != crop[i])).argsort()[:5]
        encoded = layer.position(xyz[near] - xyz[i])
        weights = layer.weigh(layer.key(features[near]) - layer.query(features[i]) + encoded).softmax(0)
        rows.append((weights[:, torch.arange(16) % 2] * (layer.value(features[near]) + encoded)).sum(0))
    neighbours = sample.nearest(sample, 5)[1]
    assert_same(
        layer(features, neighbours, (xyz[neighbours] - xyz[:, None]).flatten(0, 1)), torch.stack(rows), layer, features
    )


@pytest.mark.parametrize("shifted", [False, True])
def test_window_attention_equals_a_loop(shifted, monkeypatch):
    monkeypatch.setattr(window_attention, "_PAIRS_AT_ONCE", 50)
    sample, crop = two_crops(9)
    layer, features, xyz = (
        window_attention.WindowAttention(32, 64),
        torch.randn(70, 32, requires_grad=True),
        sample.positions,
    )
    torch.nn.init.normal_(layer.tables, std=0.3)
    query, key, value = layer.qkv(features).view(70, 3, 2, 16).unbind(1)
    rows = []
    for i in range(70):
        small, large = ((xyz - xyz[crop == crop[i]].amin(0) + shifted * side / 2) // side for side in (4, 8))
        keys = (crop == crop[i]) & (
            (small == small[i]).all(1) | ((large == large[i]).all(1) & (torch.arange(70) % 3 == 0))
        )
        places = ((xyz[i] - xyz[keys] + 8 - 1e-4) / 0.25).floor().long()
        by_query, by_key, by_value = (
            sum(table.view(3, 64, 2, 16)[a, places[:, a]] for a in range(3)) for table in layer.tables
        )
        logits = (query[i] / 4 * (key[keys] + by_query) + key[keys] * by_key).sum(2)
        rows.append((logits.softmax(0)[..., None] * (value[keys] + by_value)).sum(0).flatten())
    pairs = window_attention.find_pairs(sample, np.arange(0, 70, 3), 4.0, 64, shifted)
    assert len(pairs.cuts) > 3
    assert_same(layer(features, pairs), layer.projection(torch.stack(rows)), layer, features)


def test_kpconv_equals_a_loop():
    sample, crop = two_crops(6)
    layer, features, xyz = KPConv(4, 8), torch.randn(70, 4, requires_grad=True), sample.positions
    matrices, rows = layer.weights.weight.view(8, 15, 4), []
    for i in range(70):
        near = (crop == crop[i]) & ((xyz - xyz[i]).norm(dim=1) <= 2.5)
        weights = ((1 - (xyz[near] - xyz[i] - point).norm(dim=1)).clamp_min(0) for point in KERNEL_POINTS)
        rows.append(sum(matrices[:, m] @ (own @ features[near]) for m, own in enumerate(weights)))
    assert_same(layer(features, *influences(sample)), torch.stack(rows), layer, features)
