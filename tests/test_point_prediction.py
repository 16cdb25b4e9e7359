"""The same cloud, as users really bring it, gets the same labels."""

from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
from helpers import (
    arrays_of,
    assert_corner_roof_is_a_building,
    changed,
    geotiff_keys,
    predict_las,
    subset,
    with_spec,
    write_las,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import newfound
from newfound.points.formats import base, las

UTM = pyproj.CRS.from_epsg(32631)


def test_files_and_arrays_agree_and_labels_are_never_read(point_model, lidar, clean, tmp_path):
    source = laspy.read(lidar / "test.laz")
    source.write(tmp_path / "labelled.laz")
    source.classification[:] = 0
    source.write(tmp_path / "zeroed.laz")
    for name in ("labelled.laz", "zeroed.laz"):
        result = predict_las(point_model, tmp_path / name)
        assert (result.PredictedClassification == clean.classes).all()
        assert (result.ClosestKnownClass == clean.closest).all()
        assert (result.UnknownScore == clean.score).all()


@settings(max_examples=4)
@given(st.tuples(*[st.floats(-9e6, 9e6)] * 2, st.floats(-400, 8000)))
def test_moving_a_scene_changes_under_one_percent(point_model, cloud, clean, shift):
    assert changed(point_model.predict(cloud | {"xyz": cloud["xyz"] + shift}).classes, clean.classes) < 0.01


@pytest.mark.parametrize("tile", [64, 128])
def test_tile_size_changes_under_one_percent(point_model, cloud, clean, tile):
    assert changed(with_spec(point_model, tile=tile).predict(cloud).classes, clean.classes) < 0.01


def test_the_order_of_points_is_kept_through_many_chunks(point_model, cloud, tmp_path, monkeypatch):
    path = write_las(tmp_path / "a.laz", subset(cloud, np.random.default_rng(0).permutation(len(cloud["xyz"]))))
    whole = point_model.predict(arrays_of(path))
    monkeypatch.setattr(las.Las.chunks, "__defaults__", (base.CHUNK // 50,))
    result = predict_las(point_model, path)
    assert (result.xyz == laspy.read(path).xyz).all()
    assert changed(result.PredictedClassification, whole.classes) < 0.02


def test_intensity_on_another_scale_changes_nothing(point_model, cloud, clean):
    assert changed(point_model.predict(cloud | {"intensity": cloud["intensity"] / 4096}).classes, clean.classes) < 1e-3


@pytest.mark.parametrize(
    ("per_unit", "options"),
    [
        ((0.3048,) * 3, {"crs": pyproj.CRS.from_epsg(2992)}),
        ((1, 1, 1200 / 3937), {"crs": pyproj.CRS("EPSG:2991+6360")}),
        ((1200 / 3937, 1200 / 3937, 1), {"point_format": 1, "edit": geotiff_keys({3076: 9003, 4099: 9001})}),
    ],
)
def test_other_units_are_converted(point_model, cloud, clean, tmp_path, per_unit, options):
    path = write_las(tmp_path / "a.laz", cloud | {"xyz": cloud["xyz"] / per_unit}, scales=[1e-4] * 3, **options)
    assert changed(predict_las(point_model, path).PredictedClassification, clean.classes) < 0.01


def test_degrees_are_converted(point_model, cloud, clean, tmp_path):
    x, y = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(*cloud["xyz"].T[:2])
    moved = cloud | {"xyz": np.column_stack([x, y, cloud["xyz"][:, 2]])}
    path = write_las(tmp_path / "a.laz", moved, crs=pyproj.CRS.from_epsg(4326), scales=(1e-9, 1e-9, 0.01))
    assert changed(predict_las(point_model, path).PredictedClassification, clean.classes) < 0.03


@pytest.mark.parametrize("index", [[], [7], [1, 2, 3, 4, 5], [9] * 50_000])
def test_tiny_and_degenerate_files_finish(point_model, cloud, tmp_path, index):
    result = predict_las(point_model, write_las(tmp_path / "a.laz", subset(cloud, np.array(index, int))))
    assert len(result) == len(index)
    assert np.isfinite(result.UnknownScore).all()
    assert np.isin(result.ClosestKnownClass, (2, 5, 6)).all()


@pytest.mark.parametrize("offset", [(-9000, 4000, 0), (0, 0, -300), (0, 0, 2000), (np.nan, 0, 0)])
def test_a_stray_point_leaves_the_rest_alone(point_model, cloud, clean, offset):
    more = subset(cloud, np.arange(-1, len(cloud["xyz"])))
    more["xyz"][0] += offset
    result = point_model.predict(more)
    assert changed(result.classes[1:], clean.classes) < 0.002
    assert (result.classes[0] == 255) == np.isnan(offset[0])


def test_a_sheet_of_withheld_points_does_not_become_the_ground(point_model, cloud, clean, tmp_path):
    count = len(cloud["xyz"])
    both = subset(cloud, np.concatenate([np.arange(count), np.arange(0, count, 40)]))
    both["xyz"][count:, 2] -= 25
    result = predict_las(
        point_model, write_las(tmp_path / "a.laz", both | {"withheld": np.arange(len(both["xyz"])) >= count})
    )
    assert np.asarray(result.withheld)[count:].all()
    assert changed(result.PredictedClassification[:count], clean.classes) < 0.02


def test_a_blank_channel_is_the_same_as_none(point_model, cloud, tmp_path):
    path = write_las(tmp_path / "a.laz", cloud | {"intensity": 0 * cloud["intensity"]})
    without = point_model.predict({name: values for name, values in cloud.items() if name != "intensity"})
    assert changed(predict_las(point_model, path).PredictedClassification, without.classes) < 0.01


def test_a_model_that_never_learned_to_do_without_a_channel_names_it_before_any_work(cloud, tmp_path):
    path = write_las(tmp_path / "a.laz", cloud | {"intensity": 0 * cloud["intensity"]})
    with pytest.raises(newfound.NewfoundError, match=r"a\.laz: has no intensity"):
        newfound.predict(Path(__file__).parent / "stored/format-1/points.safetensors", path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_far_lower_density_is_named(point_model, cloud, capsys):
    point_model.predict(subset(cloud, slice(None, None, 10)))
    assert not capsys.readouterr().err
    point_model.predict(subset(cloud, slice(None, None, 40)))
    assert "points/m² and the model learned from" in capsys.readouterr().err


def test_a_wide_roof_in_the_corner_of_a_file_is_not_ground(point_model):
    assert_corner_roof_is_a_building(point_model, height=12)


def test_adjacent_files_give_each_other_context(point_model, cloud, clean, lidar, tmp_path):
    x = cloud["xyz"][:, 0]
    cut = np.median(x[laspy.read(lidar / "test.laz").classification == 6])
    east = x > cut
    write_las(tmp_path / "in" / "west.laz", subset(cloud, ~east), crs=UTM)
    write_las(tmp_path / "in" / "east.laz", subset(cloud, east), crs=UTM)
    newfound.predict(point_model, tmp_path / "in", tmp_path / "together")
    alone = predict_las(point_model, tmp_path / "in" / "west.laz").UnknownScore
    together = laspy.read(tmp_path / "together" / "west.laz").UnknownScore
    seam = x[~east] > cut - 2
    errors = [np.abs(score - clean.score[~east])[seam].mean() for score in (together, alone)]
    assert errors[0] < errors[1] / 3


def test_eight_bit_colour_in_sixteen_bit_fields_gives_the_same_labels(cloud, lidar, tmp_path, few_samples):
    labels = np.array(laspy.read(lidar / "test.laz").classification)
    rgb = np.column_stack([labels * 3, 250 - labels * 3, cloud["intensity"] % 256]).astype(np.uint16)
    scene = {"xyz": cloud["xyz"], "rgb": rgb, "labels": labels}
    model = newfound.train(newfound.Dataset.from_arrays({"ground": 2, "tree": 5}, [scene]), steps=5)
    assert model.card.spec["channels"] == ["colour"]
    results = [
        predict_las(
            model,
            write_las(
                tmp_path / f"{gain}.laz", cloud | dict(zip(("red", "green", "blue"), rgb.T * gain, strict=True)), 7
            ),
        )
        for gain in (1, 257)
    ]
    assert changed(*(result.PredictedClassification for result in results)) < 1e-3


def test_bfloat16_agrees_with_float32(point_model, cloud, clean, monkeypatch):
    monkeypatch.delenv("NEWFOUND_FLOAT32")
    assert changed(point_model.predict(cloud).classes, clean.classes) < 0.005


def test_tiles_side_by_side_on_several_threads_give_the_same_labels(point_model, cloud):
    import torch

    model = with_spec(point_model, tile=64)
    alone, threads = model.predict(cloud), torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert changed(model.predict(cloud).classes, alone.classes) < 1e-3
    finally:
        torch.set_num_threads(threads)
