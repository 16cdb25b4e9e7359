"""Imagery whose pixels tell much by themselves: few labels, many bands, and the weighing of spectrum and context."""

import numpy as np
import pytest
import torch
from helpers import changed
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

import newfound
from newfound.core.classes import UNKNOWN
from newfound.rasters.scene import RasterScene
from newfound.rasters.spectrum import Whitening, grouped

CLASSES = {"wheat": 1, "maize": 2, "grass": 3}
QUICK = {"weights": "none", "steps": 60, "training": {"batch": 4, "crop": 32}}


def fields(rng, side=120, width=12):
    """Square fields of the three classes."""
    return rng.integers(1, 4, (side // width,) * 2).repeat(width, 0).repeat(width, 1)


def patches_in(truth, rng, count=24, width=12):
    """Squares of 4 x 4 pixels in the middle of a few fields, as an analyst draws them."""
    labels = np.zeros_like(truth)
    for field in rng.permutation((len(truth) // width) ** 2)[:count]:
        top, left = np.multiply(divmod(field, len(truth) // width), width) + 4
        labels[top : top + 4, left : left + 4] = truth[top, left]
    return labels


def trained_on(image, labels, **config):
    return newfound.train(
        newfound.Dataset.from_arrays(CLASSES, [{"image": image, "labels": labels}]), config=QUICK | config
    )


@given(st.integers(0, 999), st.integers(1, 8))
def test_whitening_gives_each_direction_of_the_bands_the_same_spread(seed, bands):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.normal(size=(bands, bands)))[0]
    logs = 3 + rng.normal(size=(4000, bands)) * rng.uniform(0.2, 0.4, bands) @ turn
    pixels = torch.from_numpy(0.05 * np.exp(logs)).float()
    whitened = Whitening.fit(pixels)(pixels).numpy()
    assert np.atleast_2d(np.cov(whitened.T)) == pytest.approx(np.eye(bands), abs=0.12)
    assert whitened.mean(0) == pytest.approx(0, abs=1e-3)


@given(st.integers(65, 300), st.booleans())
def test_every_band_counts_in_one_group_and_a_height_stays_by_itself(bands, has_height):
    weights = grouped(torch.eye(bands), 64, has_height).numpy()
    assert weights.shape == (64, bands) and ((weights > 0).sum(0) == 1).all() and weights.sum(1) == pytest.approx(1)
    assert (weights[-1, -1] == 1) >= has_height


@pytest.fixture(scope="module")
def multispectral():
    """Six noisy bands, in which single pixels are often mistaken."""
    rng = np.random.default_rng(0)
    truth = fields(rng)
    image = (rng.uniform(800, 1400, (4, 6))[truth] + rng.normal(0, 170, (*truth.shape, 6))).astype(np.float32)
    labels = patches_in(truth, rng)
    return image, truth, labels, trained_on(image, labels)


def test_a_few_patches_give_as_good_a_map_as_a_smoothed_random_forest(multispectral):
    image, truth, labels, model = multispectral
    forest = RandomForestClassifier(50, random_state=0).fit(image[labels > 0], labels[labels > 0])
    votes = ndimage.uniform_filter(forest.predict_proba(image.reshape(-1, 6)).reshape(*truth.shape, 3), (5, 5, 1))
    assert changed(model.predict(image).closest, truth) <= changed(votes.argmax(2) + 1, truth)


def test_its_labels_do_not_depend_on_where_the_scene_was_cut(multispectral):
    image, *_, model = multispectral
    assert changed(model.predict(image[1:, 1:]).classes, model.predict(image).classes[1:, 1:]) < 0.01


def test_any_of_200_bands_can_tell_a_class_or_an_unknown(tmp_path):
    rng = np.random.default_rng(1)
    truth, spectra = fields(rng), np.tile(2000 + 800 * np.sin(np.arange(200) / 30), (4, 1))
    spectra[2, 100:103] *= 1.3
    spectra[3, 190:193] *= 0.7
    light = rng.lognormal(0, 0.1, (*truth.shape, 1))
    image = (spectra[truth] * light + rng.normal(0, 30, (*truth.shape, 200))).astype(np.float32)
    trained_on(image, patches_in(truth, rng)).save(tmp_path / "model.safetensors")
    is_odd = np.zeros(truth.shape, bool)
    is_odd[24:48, 24:48] = True
    image[is_odd, 150:153] *= 0.6
    result = newfound.load(tmp_path / "model.safetensors").predict(image)
    assert changed(result.closest[~is_odd], truth[~is_odd]) < 0.03
    assert (result.classes[is_odd] == UNKNOWN).mean() > 0.9 and (result.classes[~is_odd] == UNKNOWN).mean() < 0.05


def test_validation_turns_to_context_where_only_texture_tells_the_classes_apart():
    rng = np.random.default_rng(2)
    truth, (rows, columns) = fields(rng, 192, 32), np.indices((192, 192))
    patterns = np.stack([rows * 0, (rows + columns) % 2, (rows // 2 + columns // 2) % 2, rows // 4 % 2])
    image = 1000 + 500 * np.take_along_axis(patterns, truth[None], 0)[0][..., None] + rng.normal(0, 30, (192, 192, 6))
    model = trained_on(image.astype(np.float32), truth, steps=80, training={"batch": 4, "crop": 96})
    assert changed(model.predict(image).closest, truth) < 0.25  # the spectrum alone would get two thirds wrong


def test_an_encoder_gets_its_own_normalisation():
    rng = np.random.default_rng(0)
    truth = fields(rng)
    image = rng.integers(0, 256, (*truth.shape, 3), np.uint8)
    backbone = trained_on(image, truth, backbone="test_convnext.r160_in1k", steps=1).network.backbone
    seen = []
    backbone.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    backbone(
        RasterScene(
            torch.ones(1, 3, 32, 32), torch.ones(1, 32, 32, dtype=bool), None, 4, Whitening.fit(torch.rand(9, 3))
        )
    )
    assert seen[0].unique().tolist() == [1]  # timm gives it a mean and a deviation of 0.5; ImageNet's would give 2.2
