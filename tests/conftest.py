"""Small generated data, and small models trained on it once for the whole run."""

import gc
import os
import sys

import pytest
from filelock import FileLock
from helpers import arrays_of, read_tif
from hypothesis import settings

import newfound
from newfound import cli
from newfound.town.datasets import write_datasets

os.environ["OMP_NUM_THREADS"] = "1"  # so that seeded training gives the same models whatever the number of cores
os.environ["NEWFOUND_FLOAT32"] = "1"  # and whatever the processor. The tests of bfloat16 unset it
newfound.tune_process()
gc.set_threshold(50_000)  # with every library imported, frequent collections are slow
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

RASTER_CONFIG = {"weights": "none", "training": {"crop": 96, "batch": 6, "learning_rate": 0.01}}


def made_once(path, make):
    """Tests run in several processes, which share what is costly to make."""
    with FileLock(path.parent.parent / f"{path.parent.name}-{path.name}.lock"):
        if not path.exists():
            make(path)
    return path


def trained_once(dataset, name, **options):
    return newfound.load(made_once(dataset.with_name(name), lambda path: newfound.train(dataset, path, **options)))


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """The folders of the lidar dataset and the imagery dataset."""
    own = tmp_path_factory.getbasetemp()
    (shared := (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "shared").mkdir(exist_ok=True)
    folder = made_once(shared / "town", lambda path: write_datasets(path, size=88))
    return {"points": folder / "lidar", "rasters": folder / "imagery"}


@pytest.fixture(scope="session")
def lidar(town):
    return town["points"]


@pytest.fixture(scope="session")
def imagery(town):
    return town["rasters"]


@pytest.fixture(scope="session")
def point_model(lidar):
    return trained_once(lidar / "dataset.toml", "model.safetensors", steps=100)


@pytest.fixture(scope="session")
def raster_model(imagery):
    """Reads red, green, blue and height."""
    return trained_once(imagery / "dataset.toml", "model.safetensors", steps=120, config=RASTER_CONFIG)


@pytest.fixture(scope="session")
def rgb_model(imagery):
    lines = (imagery / "dataset.toml").read_text().splitlines()
    text = "\n".join(line for line in lines if not line.startswith("height"))
    dataset = made_once(imagery / "rgb.toml", lambda path: path.write_text(text))
    return trained_once(dataset, "rgb.safetensors", steps=100, config=RASTER_CONFIG)


@pytest.fixture(scope="session")
def cloud(lidar):
    """The test district's points, as arrays."""
    return arrays_of(lidar / "test.laz")


@pytest.fixture(scope="session")
def clean(point_model, cloud):
    """What the model makes of those."""
    return point_model.predict(cloud)


@pytest.fixture(scope="session")
def rgb(imagery):
    """The test district's photo, with no black pixel."""
    return read_tif(imagery / "test_rgb.tif").clip(1, 255)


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
    monkeypatch.setattr("newfound.training.threshold._VARIED_BATCHES", 2)
    monkeypatch.setattr("newfound.points.generated.familiar._COMPARED_CROPS", 3)
    monkeypatch.setattr("newfound.core.probe._STEPS", 10)
