from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.cluster import DBSCAN

from newfound.core.errors import NewfoundError
from newfound.core.results import ResultChunk
from newfound.evaluation.evaluate import _Preview
from newfound.evaluation.metrics import Tally
from newfound.rasters.scene import RasterScene
from newfound.scoring.calibration import Calibration, sample_known

seeds = st.integers(0, 10_000)


def chunk(score, targets, closest=None):
    closest = np.zeros(len(score), np.uint8) if closest is None else closest.astype(np.uint8)
    return ResultChunk(closest, score.astype(np.float32), targets, None)


@given(seeds, st.sampled_from([0.01, 1, 300]), st.booleans())
def test_figures_equal_scikit_learns(seed, scale, ties):
    rng = np.random.default_rng(seed)
    truth, closest = rng.integers(-1, 5, 3000), rng.integers(0, 3, 3000)
    score = rng.exponential(1 + (truth >= 3))
    score = ((np.round(score) if ties else score) * scale).astype(np.float32)
    tally = Tally(5, 3, 1.5 * scale)
    for part in np.array_split(np.arange(3000), 3):
        tally.add(chunk(score[part], truth[part], closest[part]))

    for only, kept in ((None, truth >= 0), ([4], (truth >= 0) & (truth != 3))):
        unknown, figures = truth[kept] >= 3, tally.ranking(only).figures()
        alarms, recall, _ = metrics.roc_curve(unknown, score[kept], drop_intermediate=False)
        assert figures["auroc"] == pytest.approx(metrics.roc_auc_score(unknown, score[kept]), abs=1e-4)
        assert figures["average_precision"] == pytest.approx(
            metrics.average_precision_score(unknown, score[kept]), abs=5e-4
        )
        assert figures["fpr_at_95"] == pytest.approx(alarms[recall >= 0.95][0], abs=2e-3)
    known = (truth >= 0) & (truth < 3)
    assert tally.iou() == pytest.approx(metrics.jaccard_score(truth[known], closest[known], average=None))
    rejected = np.where(score > 1.5 * scale, 3, closest)[truth >= 0]
    assert tally.open_iou() == pytest.approx(
        metrics.jaccard_score(truth[truth >= 0].clip(max=3), rejected, average=None)
    )
    assert tally.flagged(slice(3)) == pytest.approx((score[known] > 1.5 * scale).mean())


def fitted(score, labels, even=False):
    calibration = Calibration.fit(sample_known([chunk(score, labels, labels)], labels.max() + 1), even)
    return lambda raw, closest=0: calibration(raw, closest)


@given(seeds, st.sampled_from(["normal", "exponential", "standard_cauchy"]))
def test_a_score_of_two_means_one_known_element_in_a_hundred(seed, distribution):
    rng = np.random.default_rng(seed)
    draw = getattr(rng, distribution)
    calibration = fitted(draw(size=60_000), rng.integers(0, 3, 60_000))
    fresh = calibration(draw(size=60_000))
    assert (fresh > 1).mean() == pytest.approx(0.1, rel=0.1)
    assert (fresh > 2).mean() == pytest.approx(0.01, rel=0.25)


def test_scores_stay_finite_and_keep_their_order_far_past_the_validation_data():
    calibration = fitted(np.random.default_rng(0).normal(size=5000), np.zeros(5000, int))
    scores = calibration(np.array([0, 3, 10, 1e3, 1e9, np.inf]))
    assert np.isfinite(scores).all() and (np.diff(scores) > 0).all()


def test_a_class_that_is_rare_in_validation_does_not_bear_the_false_alarms():
    rng = np.random.default_rng(0)
    labels = (rng.random(100_000) < 0.015).astype(int)
    score = rng.normal(size=100_000) + 4 * labels
    assert (score[labels == 1] > np.quantile(score, 0.98)).mean() > 0.9  # what pooling would do
    assert (fitted(score, labels)(score[labels == 1]) > -np.log10(0.02)).mean() < 0.1
    evened = fitted(score, labels, even=True)(score, labels) > -np.log10(0.02)
    assert evened[labels == 1].mean() == pytest.approx(0.05, abs=0.01) and 0.01 < evened.mean() < 0.025


def test_a_constant_score_flags_nothing():
    assert fitted(np.ones(500), np.zeros(500, int))(np.ones(3)).max() == 0


@given(st.integers(0, 10_000))
def test_fragmentation_counts_the_flagged_cells_in_small_pieces(seed):
    flagged = np.random.default_rng(seed).random((32, 32)) < 0.17
    scene = RasterScene(torch.zeros(1, 3, 32, 32), torch.ones(1, 32, 32, dtype=bool), None, 1)
    preview = _Preview(flagged.size, 0.5, pictures=False, fragments=True)
    preview(scene, None, SimpleNamespace(score=flagged.ravel()), SimpleNamespace(own=np.ones(flagged.size, bool)))
    sizes = np.bincount(DBSCAN(eps=2.3, min_samples=1).fit_predict(np.argwhere(flagged)))
    assert (preview.in_specks, preview.flagged) == (sizes[sizes < 16].sum(), flagged.sum())


def test_scores_that_are_not_numbers_are_refused_as_a_calibration():
    labels = np.zeros(500, int)
    with pytest.raises(NewfoundError, match="diverged"):
        Calibration.fit(sample_known([chunk(np.full(500, np.nan), labels, labels)], 1), False)
