"""The papers' data sets, found anywhere under a folder, as they were downloaded."""

from collections.abc import Callable
from pathlib import Path

from newfound.core.classes import parse_classes
from newfound.core.registry import Registry
from newfound.datasets.dataset import Dataset
from newfound.papers.datasets.search import Download, Parts

DATASETS: Registry[Callable[[Download], Parts]] = Registry(
    "data set",
    __name__,
    {
        "s3dis": "indoor:s3dis",
        "scannet": "indoor:scannet",
        "vaihingen": "aerial:vaihingen",
        "potsdam": "aerial:potsdam",
        "houston": "aerial:houston",
    },
)


def open_download(name: str, folder: Path) -> Dataset:
    classes, splits = DATASETS[name](Download(folder))
    return Dataset(str(folder), parse_classes(classes), splits)
