"""Small generated data, and small models trained on it once for the whole run."""

import os
import sys

import pytest
from hypothesis import settings

import newfound
from newfound import cli
from newfound.town.datasets import write_datasets

os.environ["OMP_NUM_THREADS"] = "1"  # so that seeded training gives the same models whatever the number of cores
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

RASTER_CONFIG = {"weights": "none", "training": {"crop": 96, "batch": 6, "learning_rate": 0.01}}


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """The folders of the lidar dataset and the imagery dataset."""
    return dict(zip(("points", "rasters"), write_datasets(tmp_path_factory.mktemp("town"), size=88), strict=True))


@pytest.fixture(scope="session")
def lidar(town):
    return town["points"]


@pytest.fixture(scope="session")
def imagery(town):
    return town["rasters"]


@pytest.fixture(scope="session")
def point_model(lidar):
    return newfound.train(lidar / "dataset.toml", lidar / "model.safetensors", steps=100)


@pytest.fixture(scope="session")
def raster_model(imagery):
    """Reads red, green, blue and height."""
    return newfound.train(imagery / "dataset.toml", imagery / "model.safetensors", steps=120, config=RASTER_CONFIG)


@pytest.fixture(scope="session")
def rgb_model(imagery):
    lines = (imagery / "dataset.toml").read_text().splitlines()
    (imagery / "rgb.toml").write_text("\n".join(line for line in lines if not line.startswith("height")))
    return newfound.train(imagery / "rgb.toml", imagery / "rgb.safetensors", steps=100, config=RASTER_CONFIG)


@pytest.fixture(params=["points", "rasters"])
def trained(request, town):
    """A model of each kind, with its data's folder."""
    return request.getfixturevalue("point_model" if request.param == "points" else "raster_model"), town[request.param]


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command line in this process. Returns the exit status, standard output and standard error."""

    def call(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["newfound", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


@pytest.fixture
def few_samples(monkeypatch):
    """For tests of what runs, not of how well: fewer crops are sampled, compared and fitted to."""
    monkeypatch.setattr("newfound.training.sampling._SAMPLED_BATCHES", 3)
    monkeypatch.setattr("newfound.training.refit._COMPARED_CROPS", 4)
    monkeypatch.setattr("newfound.core.probe._STEPS", 10)
