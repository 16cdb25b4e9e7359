"""The suite's Landsat scene: a few drawn patches, against a random forest on the same labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

import newfound
from newfound.core.classes import UNKNOWN

VOTES = 5  # pixels to a side of the square over which the forest's votes are averaged


def read(path: Path) -> np.ma.MaskedArray:
    with rasterio.open(path) as dataset:
        return dataset.read(1, masked=True)


def smoothed_forest(image: np.ma.MaskedArray, patches: np.ndarray) -> np.ndarray:
    valid = ~np.ma.getmaskarray(image).any(axis=2)
    taught = valid & (patches > 0)
    forest = RandomForestClassifier(200, random_state=0).fit(image.data[taught], patches[taught])
    votes = np.zeros((*valid.shape, len(forest.classes_)))
    votes[valid] = forest.predict_proba(image.data[valid])
    return forest.classes_[ndimage.uniform_filter(votes, (VOTES, VOTES, 1)).argmax(axis=2)]


def against_a_forest(model: newfound.Model, folder: Path) -> pd.DataFrame:
    """The scene goes in as an array, so no georeference helps its labels to stay when it is cut."""
    image = np.ma.stack([read(path).astype(np.float32) for path in sorted(folder.glob("lsat7_*.tif"))], axis=2)
    patches, truth = (read(folder / name).filled(0) for name in ("landsat96_labelled_pixels.tif", "strata.tif"))
    valid = ~np.ma.getmaskarray(image).any(axis=2)
    away = valid & (truth > 0) & ~ndimage.maximum_filter(patches > 0, VOTES)
    whole, cut = model.predict(image), model.predict(image[1:, 1:])
    maps = {"newfound": whole.closest, "as written": whole.classes, "random forest": smoothed_forest(image, patches)}
    table = pd.DataFrame({"Overall accuracy": {name: (own == truth)[away].mean() for name, own in maps.items()}})
    table.loc["as written", "Flagged"] = (whole.classes == UNKNOWN)[valid].mean()
    table.loc["as written", "Changed by a cut"] = (whole.classes[1:, 1:] != cut.classes)[valid[1:, 1:]].mean()
    return table
