"""Each baseline against its formula, worked out with NumPy, SciPy or scikit-learn."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import spatial, special, stats
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from newfound.core.backbone import Backbone, Output
from newfound.core.classes import IGNORED, OTHER
from newfound.core.prototypes import Prototypes
from newfound.core.samples import FeatureBank, Samples
from newfound.core.settings import Settings
from newfound.detectors import DETECTORS
from newfound.learners import LEARNERS
from newfound.learners.base import LearningTask
from newfound.rasters.backbones.unet import UNet
from newfound.rasters.scene import RasterScene

RNG = np.random.default_rng(0)
FEATURES = (RNG.normal(size=(900, 24)) * np.linspace(2, 0.5, 24)).astype(np.float32)
LOGITS = 2 * FEATURES[:, :3] + RNG.normal(size=(900, 3)).astype(np.float32)
LABELS = LOGITS.argmax(1)
PARTLY = np.where(np.arange(900) % 3, LABELS, -1)


def make(name, **options):
    backbone = Backbone()
    backbone.widths, backbone.deepest_width, backbone.classifier = [24], 24, torch.nn.Linear(24, 3)
    detector = DETECTORS[name](backbone, DETECTORS[name].Options(**options)).eval()
    features = torch.tensor(FEATURES)
    output = Output(torch.tensor(LOGITS), features, [features], features, [])
    samples = Samples({"labels": torch.tensor(LABELS), "logits": output.logits, "features": features})
    detector.fit(FeatureBank(samples, samples, samples))
    output.logits = detector.logits(output)
    return detector, output


def scene(labels=PARTLY):
    return SimpleNamespace(
        labels=torch.tensor(labels), valid=torch.ones(900, dtype=bool), smooth=lambda values, rounds: values
    )


def score(detector, output):
    return pytest.approx(detector.score(scene(), output).detach().numpy(), rel=2e-3, abs=2e-4)


def entropy(logits, labels):
    return -special.log_softmax(logits, 1)[np.arange(len(labels)), labels][labels >= 0].mean()


def test_msp_and_maxlogit():
    assert -np.log(special.softmax(LOGITS, 1).max(1)) == score(*make("msp"))
    assert -LOGITS.max(1) == score(*make("maxlogit"))


def test_knn():
    expected = NearestNeighbors(n_neighbors=4).fit(normalize(FEATURES)).kneighbors(normalize(FEATURES))[0].mean(1)
    assert expected == score(*make("knn", neighbours=4, per_class=900))


def test_prototypes_measure_to_any_class_or_to_the_given_ones():
    """With few samples each is a prototype. The fourth class has none, and so takes them all."""
    bank, labels = Prototypes(), torch.tensor(LABELS[:50])
    known = bank.fit(torch.tensor(FEATURES[:50]), labels, 4)
    queries, shares = bank.standardise(torch.tensor(FEATURES[50:])), special.softmax(FEATURES[50:, :4], 1)
    logs = np.log(spatial.distance.cdist(queries, known) + 1e-3)
    by_class = np.column_stack([*(logs[:, LABELS[:50] == label].min(1) for label in range(3)), logs.min(1)])
    assert bank(queries).numpy() == pytest.approx(logs.min(1), abs=1e-4)
    assert bank(queries, torch.tensor(shares)).numpy() == pytest.approx((by_class * shares).sum(1), abs=1e-4)


def test_a_patchs_details_depend_on_its_own_valid_pixels():
    image, valid = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0)), torch.ones(1, 32, 32) > 0
    valid[:, :, :4] = False
    details = RasterScene(image * valid, valid, None, 4).details.numpy()
    light = np.sqrt(image[0, :, :8, 4:8].numpy().reshape(3, 4, 2, 2, 2).mean((0, 2, 4)))
    assert details[0, -3:-1] == pytest.approx([light.max(), light.min()], abs=1e-5)
    image[:, :, 16:], image[:, :, :, 16:] = 0.1, 0.9
    assert (RasterScene(image * valid, valid, None, 4).details[0].numpy() == details[0]).all()


def test_openmax():
    revised = LOGITS.astype(float)
    for label in range(3):
        mean = LOGITS[label == LABELS].mean(0)
        distance = np.array(
            [spatial.distance.euclidean(z, mean) / 200 + spatial.distance.cosine(z, mean) for z in LOGITS]
        )
        tail = np.sort(distance[label == LABELS])[-100:]
        extreme = stats.weibull_min.cdf(distance, *stats.weibull_min.fit(tail, floc=tail[0] - np.ptp(tail) / 100))
        revised[:, label] *= 1 - extreme * (3 + 1 - stats.rankdata(-LOGITS, axis=1)[:, label]) / 3
    unknown = special.softmax(np.column_stack([revised, (LOGITS - revised).sum(1)]), 1)[:, -1]
    assert special.logit(unknown) == score(*make("openmax"))


def test_openpcs_and_openipcs():
    vectors, likelihood, residual = (np.column_stack([LOGITS, FEATURES]).astype(float), np.zeros(900), np.zeros(900))
    for label in range(3):
        own = vectors[label == LABELS]
        likelihood[label == LABELS] = PCA(16).fit(own).score_samples(own)
        fitted = IncrementalPCA(16).fit(own)
        residual[label == LABELS] = np.abs(own - fitted.inverse_transform(fitted.transform(own))).sum(1)
    assert -likelihood == score(*make("openpcs"))
    assert residual == score(*make("openipcs"))


def test_mc_dropout_converges_on_the_variance_under_dropout():
    detector, output = make("mc-dropout", passes=400)
    weight, bias = (part.detach().numpy() for part in detector.classifier[0].parameters())
    passes = special.softmax((FEATURES * 2 * (RNG.random((400, 900, 24)) < 0.5)) @ weight.T + bias, 2)
    assert output.logits.exp().detach().numpy() == pytest.approx(passes.mean(0), abs=0.12)
    assert detector.score(scene(), output).detach().numpy() == pytest.approx(passes.var(0).mean(1), rel=0.45)


def test_dmlnet():
    detector, output = make("dmlnet")
    squares = spatial.distance.cdist(LOGITS, 3 * np.eye(3), "sqeuclidean")
    assert -squares.sum(1) == score(detector, output)
    pull = squares[np.arange(900), PARTLY][PARTLY >= 0].mean()
    assert detector.loss(scene(), output).item() == pytest.approx(entropy(-squares, PARTLY) + 0.01 * pull, rel=1e-4)


def test_real():
    detector, output = make("real")
    widened = np.column_stack([LOGITS, detector.redundant(output.hidden).detach().numpy().max(1)])
    assert special.logit(special.softmax(widened.astype(float), 1)[:, -1]) == score(detector, output)
    labels = np.where(np.arange(900) < 99, OTHER, PARTLY)
    runner_up = np.mean(
        [-special.log_softmax(np.delete(z, y))[-1] for z, y in zip(widened, labels, strict=True) if y >= 0]
    )
    expected = entropy(widened, np.where(labels == OTHER, 3, labels)) + 0.1 * runner_up
    assert detector.loss(scene(labels), output).item() == pytest.approx(expected, rel=1e-4)


def test_apf():
    detector, output = make("apf", adversarial=0)
    squares = spatial.distance.cdist(
        detector.embed(output.hidden).detach(), detector.prototypes.detach(), "sqeuclidean"
    )
    assert squares.min(1) == score(detector, output)
    pull = squares[np.arange(900), PARTLY][PARTLY >= 0].mean()
    assert detector.loss(scene(), output).item() == pytest.approx(entropy(-squares, PARTLY) + 0.1 * pull, rel=1e-4)


def test_pdf(monkeypatch):
    detector, output = make("pdf", alpha=0.5)
    marked = np.arange(900) < 120
    monkeypatch.setattr(detector, "pseudo_label", lambda *_: [SimpleNamespace(mask=marked)])
    widened = np.column_stack([LOGITS, detector.decoder(output).detach().numpy()])
    assert special.logit(special.softmax(widened.astype(float), 1)[:, -1]) == score(detector, output)
    expected = entropy(LOGITS, PARTLY) + 0.5 * entropy(widened, np.where(marked, 3, PARTLY))
    assert detector.loss(scene(), output).item() == pytest.approx(expected, rel=1e-4)


def test_the_papers_learners():
    student, labels = (
        np.column_stack([LOGITS + FEATURES[:, 4:7], FEATURES[:, 8]]),
        np.where(np.arange(900) < 99, 3, -1),
    )
    soft = np.where(labels[:, None] == 3, np.eye(4)[3], np.pad(special.softmax(LOGITS / 3, 1), ((0, 0), (0, 1))))
    expected = {
        "pdf": special.rel_entr(soft, special.softmax(student, 1)).sum(1).mean(),
        "finetune": entropy(student, labels),
        "feature-extraction": entropy(student, labels),
        "lwf": entropy(student, labels)
        + stats.entropy(special.softmax(LOGITS / 2, 1), special.softmax(student[:, :3] / 2, 1), axis=1).mean(),
        "real": entropy(student, np.where(labels == 3, 3, LABELS)),
    }
    outputs = [SimpleNamespace(logits=torch.tensor(logits)) for logits in (student, LOGITS)]
    for name, value in expected.items():
        learner = LEARNERS[name](LearningTask(3, 1, 3.0, {}, False, None, None, None))
        assert learner.loss(scene(labels), *outputs).item() == pytest.approx(value, rel=1e-4), name


def test_reals_learner_teaches_nothing_about_dismissed_findings():
    labels = np.select([np.arange(900) < 99, np.arange(900) < 300], [3, IGNORED], -1)
    student = torch.tensor(np.column_stack([LOGITS, FEATURES[:, 8]]), requires_grad=True)
    detector, output = make("real")
    detector.classes, output.logits = 4, student
    learner = LEARNERS["real"](LearningTask(3, 1, 1.0, {}, False, None, None, None))
    loss = learner.loss(scene(labels), output, SimpleNamespace(logits=torch.tensor(LOGITS)))
    (loss + detector.open_set_loss(scene(labels), output)).backward()
    assert (student.grad.abs().sum(1).numpy() > 0).tolist() == (labels != IGNORED).tolist()


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def small_coreseg(classes, **options):
    backbone = UNet(3, classes, Settings(width=4)).eval()
    return backbone, DETECTORS["coreseg"](backbone, DETECTORS["coreseg"].Options(width=4, **options)).eval()


def test_coreseg_at_the_papers_width_has_the_papers_parameter_counts():
    with torch.device("meta"):
        backbone = UNet(4, 4, Settings())
        detector = DETECTORS["coreseg"](backbone, DETECTORS["coreseg"].Options(width=64))
    assert (count(backbone), count(backbone.encoder)) == (31_044_292, 4_689_792)
    assert (count(detector.gamma), count(detector.beta), count(detector.decoder)) == (4_838_016, 4_838_016, 60_637_892)
    assert count(backbone) + count(detector) == 101_358_216


@torch.no_grad()
def test_coresegs_cached_conditioning_equals_encoding_the_whole_map(monkeypatch):
    backbone, detector = small_coreseg(2)
    image = RasterScene(torch.rand(1, 3, 224, 320), torch.ones(1, 224, 320, dtype=bool), None, 1)
    output, errors = backbone(image), []
    for label in range(2):
        condition = torch.eye(2)[label].view(1, 2, 1, 1).expand(1, 2, 224, 320)
        rebuilt = detector.decoder(output.maps, condition, detector.film(condition))
        errors.append((rebuilt - (image.image - 0.5)).abs().mean(1).flatten().numpy())
    assert np.minimum(*errors) == pytest.approx(detector.score(image, output).numpy(), abs=1e-4)


@pytest.mark.parametrize("rebuild_unlabelled", [False, True])
def test_coresegs_loss(monkeypatch, rebuild_unlabelled):
    """The decoder is replaced by one that paints each class in a colour of its own."""
    rng = np.random.default_rng(0)
    images, colours = rng.random((5, 3, 32, 32), np.float32), rng.random((3, 3), np.float32) - 0.5
    labels = rng.integers(-1, 3, (5, 8, 8)).repeat(4, 1).repeat(4, 2)
    crops, spare = (
        RasterScene(torch.tensor(images[part]), torch.tensor(labels[part] > -9), torch.tensor(labels[part]), 1)
        for part in (slice(2), slice(2, 5))
    )
    crops.spare = spare
    backbone, detector = small_coreseg(3, match_weight=0.8, rebuild_unlabelled=rebuild_unlabelled)
    monkeypatch.setattr(
        detector.decoder,
        "forward",
        lambda maps, labels, film: torch.einsum("nchw,cb->nbhw", labels, torch.tensor(colours)),
    )

    def errors(crop):
        painted = np.vstack([colours, np.zeros(3)])[labels[crop]].transpose(2, 0, 1) + 0.5
        return np.ma.array(np.abs(painted - images[crop]).mean(0), mask=(labels[crop] < 0) & (not rebuild_unlabelled))

    partners = [min((2, 3, 4), key=lambda other: (labels[other] == labels[own]).sum()) for own in (0, 1)]
    match = np.ma.stack([errors(0), errors(1)]).mean()
    mismatch = np.ma.concatenate([errors(other)[labels[other] != labels[own]] for own, other in enumerate(partners)])
    expected = 0.8 * match + 0.2 * mismatch.mean()
    assert detector.loss(crops, backbone(crops)).item() == pytest.approx(expected, rel=1e-4)


@torch.no_grad()
def test_coreseg_rebuilds_the_old_classes_as_before_once_it_has_room_for_a_new_one():
    (backbone, old), (_, new) = small_coreseg(2), small_coreseg(3)
    for name, values in old.state_dict().items():
        new.widen(name, values, new.state_dict()[name])
    image = RasterScene(torch.rand(1, 3, 32, 32), torch.ones(1, 32, 32, dtype=bool), None, 1)
    before, after = (torch.stack(detector.rebuild(image, backbone(image))) for detector in (old, new))
    assert after[:2].numpy() == pytest.approx(before.numpy(), abs=1e-4)
