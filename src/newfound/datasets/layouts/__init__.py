"""The papers' data sets, found anywhere under a folder, as they were downloaded."""

from collections.abc import Callable
from pathlib import Path

from newfound.core.classes import parse_classes
from newfound.core.table import Table
from newfound.datasets.dataset import Dataset
from newfound.datasets.layouts.search import Download, Parts

LAYOUTS: Table[Callable[[Download], Parts]] = Table(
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


def open_layout(name: str, folder: Path) -> Dataset:
    classes, splits = LAYOUTS[name](Download(folder))
    return Dataset(str(folder), parse_classes(classes), splits)
