"""Generated things, and the default for points that is trained on them."""

from contextlib import closing

import laspy
import numpy as np
import pytest
import shapely
import torch
from conftest import trained_once
from helpers import arrays_of, assert_corner_roof_is_a_building, changed, predict_las, subset, with_spec, write_las
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import NearestNDInterpolator

import newfound
from newfound.core.classes import OTHER, UNKNOWN, Labelling
from newfound.points.generated.families import FAMILIES
from newfound.points.generated.placing import add_things
from newfound.points.generated.site import Block, Site
from newfound.points.spec import PointSpec
from newfound.points.store import HEIGHT, TARGET, Z
from newfound.scoring.calibration import Calibration, Known
from newfound.training.muon import Muon
from newfound.training.threshold import with_caution

SIZE, GROUND, TANK = 48, 2, 64
seeds = st.integers(0, 10_000)


def spec_of(voxel):
    return PointSpec(
        voxel=voxel, tile=256, channels=["returns", "intensity", "colour"], density=4 / voxel**2, encoding=2
    )


def meadow(rng):
    """Level ground of class 0, with four points to a column."""
    table = np.zeros((4 * SIZE**2, 11), np.float32)
    table[:, :2], table[:, Z], table[:, 7:] = rng.uniform(0, SIZE - 0.01, (len(table), 2)), 100, 0.5
    return table


@settings(max_examples=6)
@pytest.mark.parametrize("family", FAMILIES)
@given(seed=seeds, voxel=st.sampled_from([0.25, 0.5, 2.0]))
def test_a_thing_stays_in_its_crop_and_whatever_it_raises_has_its_label(family, seed, voxel):
    rng = np.random.default_rng(seed)
    table = add_things(meadow(rng), [family], {family: OTHER}, spec_of(voxel), SIZE, rng)
    assert np.isfinite(table).all() and table[:, :2].min() >= 0 and table[:, :2].max() < SIZE
    assert (table[table[:, Z] > 100.5 + 1 / voxel, TARGET] == OTHER).all()
    assert (np.abs(table[table[:, TARGET] == 0, HEIGHT]) < 0.5).all()


@given(seeds)
def test_a_solid_takes_the_place_of_exactly_the_points_in_its_footprint(seed):
    rng = np.random.default_rng(seed)
    before = meadow(rng)
    site = Site(before.copy(), spec_of(0.5), 16, OTHER, rng)
    site.solid([Block((4, 2), eaves=6)])
    after = site.finished(SIZE)[: len(before)]
    footprint = shapely.Polygon(site.anchor[:2] + np.array([(8, 4), (8, -4), (-8, -4), (-8, 4)]) @ site.turn)
    inside = shapely.contains_xy(footprint, *before[:, :2].T)
    assert changed(after[:, TARGET] == OTHER, inside) < 1e-3 and (after[:, :2] == before[:, :2]).all()
    assert np.median(after[inside, HEIGHT]) == pytest.approx(12, abs=0.2)


@pytest.mark.parametrize(
    ("classes", "house", "has_trees"),
    [({"ground": 2, "tree": 5, "building": 6}, 2, False), ({"ground": 2, "tree": 5}, OTHER, False)]
    + [({"ground": 2, "building": 6}, 1, True)],
)
def test_what_a_known_class_holds_is_not_generated_as_unknown(point_model, lidar, classes, house, has_trees):
    data = newfound.Dataset.from_arrays(classes, [labelled(lidar / "val.laz")])
    with closing(point_model.kind.crops(data.split("train"), Labelling.of(data.classes, data.classes), None)) as crops:
        labels = crops.generated()
    assert labels["house"] == house and ("tree" in labels) == has_trees and labels["vehicle"] == OTHER


@given(seeds)
def test_muon_steps_matrices_as_pytorchs_does_and_vectors_as_adam_does(seed):
    torch.manual_seed(seed)
    start = [torch.randn(24, 40), torch.randn(40, 24), torch.randn(24)]
    ours, theirs = ([torch.nn.Parameter(values.clone()) for values in start] for _ in range(2))
    steppers = [
        Muon(ours, 0.1, weight_decay=0.1, decoupled_weight_decay=True),
        torch.optim.Muon(theirs[:2], 0.1, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[2:], 0.1, weight_decay=0.1),
    ]
    for _ in range(3):
        for first, second in zip(ours, theirs, strict=True):
            first.grad = torch.randn_like(first)
            second.grad = first.grad.clone()
        for stepper in steppers:
            stepper.step()
    for before, first, second in zip(start, ours, theirs, strict=True):
        assert (first - second).norm() < 0.05 * (second - before).norm()  # theirs is computed in bfloat16


def labelled(path):
    return arrays_of(path) | {"labels": np.array(laspy.read(path).classification)}


@pytest.fixture(scope="module")
def model(lidar):
    """Trained for just long enough to be shown generated things."""
    return trained_once(lidar / "dataset.toml", "generated.safetensors", steps=500)


@pytest.fixture(scope="module")
def labels(lidar):
    return labelled(lidar / "test.laz")["labels"]


def with_parked_cars(cloud, labels):
    """The cloud with car-sized domes on open ground, and which points are on them."""
    xyz, on_cars = cloud["xyz"].copy(), np.zeros(len(labels), bool)
    for centre in xyz[:: len(xyz) // 150, :2]:
        offsets = np.abs(xyz[:, :2] - centre)
        around = (offsets < 4).all(1)
        if (labels[around] == GROUND).all() and not on_cars[around].any():
            own = (offsets < (2.1, 0.9)).all(1)
            xyz[own, 2] += 1.5 - 0.15 * offsets[own, 0] ** 2
            on_cars |= own
    return cloud | {"xyz": xyz}, on_cars


def test_tanks_and_cars_are_flagged_and_the_ground_round_them_is_not(model, cloud, labels):
    parked, on_cars = with_parked_cars(cloud, labels)
    flagged = model.predict(parked).classes == UNKNOWN
    assert on_cars.sum() > 500 and flagged[on_cars].mean() > 0.8 and flagged[labels == TANK].mean() > 0.9
    assert flagged[(labels != TANK) & ~on_cars].mean() < 0.02


@pytest.mark.parametrize("step", [1, 10])
@pytest.mark.parametrize("fields", [["xyz"], ["xyz", "intensity", "return_number", "number_of_returns"]])
def test_bare_or_thin_points_are_labelled_and_not_flagged_for_that(model, cloud, labels, fields, step):
    result, truth = model.predict({name: cloud[name][::step] for name in fields}), labels[::step]
    assert changed(result.classes[truth != TANK], truth[truth != TANK]) < 0.05


def test_taller_houses_than_any_in_training_are_still_houses(model, lidar):
    scene = labelled(lidar / "val.laz")
    houses = (labels := scene.pop("labels")) == 6
    xyz = scene["xyz"]
    ground = NearestNDInterpolator(xyz[labels == GROUND, :2], xyz[labels == GROUND, 2])
    xyz[houses, 2] += 4 * (xyz[houses, 2] - ground(xyz[houses, :2])).clip(0, 3)  # 12 m more, and walls to match
    assert (model.predict(scene).classes[houses] == 6).mean() > 0.8


def test_a_low_wide_roof_in_the_corner_of_a_bare_file_is_not_ground(model):
    assert_corner_roof_is_a_building(model, height=4)


def test_its_labels_depend_neither_on_the_tiles_nor_on_the_number_format(model, cloud, monkeypatch):
    monkeypatch.delenv("NEWFOUND_FLOAT32")
    whole = model.predict(cloud).classes
    assert changed(with_spec(model, tile=64).predict(cloud).classes, whole) < 0.01
    monkeypatch.setenv("NEWFOUND_FLOAT32", "1")
    assert changed(model.predict(cloud).classes, whole) < 0.005
    assert np.isfinite(model.predict(subset(cloud, slice(1))).score).all()


@pytest.mark.parametrize(("per_unit", "option"), [((1, 1, 0.3048), "`+feet`"), (0.3048, "`feet`")])
def test_feet_are_noticed_although_it_takes_tall_and_sparse_things_calmly(model, lidar, tmp_path, per_unit, option):
    scene = arrays_of(lidar / "val.laz")
    with pytest.raises(newfound.NewfoundError, match="may be in feet") as refusal:
        predict_las(model, write_las(tmp_path / "a.laz", scene | {"xyz": scene["xyz"] / per_unit}))
    assert option in str(refusal.value)


def test_after_tanks_are_learned_cars_are_still_unknown(model, lidar, cloud, labels):
    learned, _ = newfound.learn(model, lidar / "tanks.toml", add="storage_tank")
    parked, on_cars = with_parked_cars(cloud, labels)
    classes = learned.predict(parked).classes
    assert (classes[labels == TANK] == TANK).mean() > 0.8 and (classes[on_cars] == UNKNOWN).mean() > 0.7
    assert changed(classes[~on_cars], labels[~on_cars]) < 0.05


@given(st.floats(0, 6), st.integers(0, 99))
def test_caution_leaves_the_validation_data_between_an_eighth_of_the_false_alarms_and_all(shift, seed):
    rng, count = np.random.default_rng(seed), 40_000

    def known(raw):
        return Known(raw, np.zeros(count, int), np.zeros(count, int), np.full(count, 1 / count), np.ones(1))

    measured, varied = known(rng.normal(0, 1, count)), known(rng.normal(shift, 1, count))
    score = Calibration.fit(with_caution(measured, [varied], 0.02 / 8), class_offsets=False)
    alarms = (score(measured.raw, measured.closest) > -np.log10(0.02)).mean()
    assert 0.002 < alarms < (0.022 if shift < 1 else 0.01)


@pytest.mark.parametrize("config", [{"inputs": {"preparation": "pt-s3dis"}}, {"weights": "none"}])
def test_generated_things_are_refused_where_there_are_none(town, config):
    dataset = town["points" if "inputs" in config else "rasters"] / "dataset.toml"
    with pytest.raises(newfound.NewfoundError, match="training.generated is for point clouds"):
        newfound.train(dataset, config=config | {"training": {"generated": 0.5}})
