"""ISPRS Vaihingen and Potsdam, and Houston 2018."""

from contextlib import ExitStack

import numpy as np

from newfound.core.source import LabelFile, Source
from newfound.papers.datasets.search import Download, Parts
from newfound.rasters.footprints import overlapping
from newfound.rasters.gdal import open_dataset

# Clutter, which is red, and the eroded borders, which are black, are unlabelled.
_ISPRS = {
    "impervious": "#FFFFFF",
    "building": "#0000FF",
    "low_vegetation": "#00FFFF",
    "tree": "#00FF00",
    "car": "#FFFF00",
}
_VAIHINGEN = {"train": "1 3 5 7 13 17 21 26 32 37", "val": "23", "test": "11 15 28 30 34"}
_POTSDAM = {
    "train": "2_10 3_10 3_12 4_11 4_12 5_10 5_12 6_8 6_9 6_10 6_11 6_12 7_7 7_9 7_11 7_12",
    "val": "3_11 6_14",
    "test": "2_11 2_12 4_10 5_11 6_7 7_8 7_10",
}
_HOUSTON = (
    "healthy_grass stressed_grass artificial_turf evergreen_trees deciduous_trees bare_earth water residential "
    "non_residential roads sidewalks crosswalks major_thoroughfares highways railways paved_parking unpaved_parking "
    "cars trains stadium_seats"
)
_HOUSTON_VALIDATION = (50, 600), ((500, 1500), (2300, 2700), (4000, None))  # rows and columns of the training mask


def _saturated(mask: np.ndarray) -> np.ndarray:
    """Some of ISPRS's masks have colours far off the palette."""
    return np.where(mask >= 128, 255, 0)


def _first_band(mask: np.ndarray) -> np.ndarray:
    """Houston's test labels have further bands that hold no classes."""
    return mask[:1]


def vaihingen(download: Download) -> Parts:
    def tile(area: str) -> Source:
        name = f"top_mosaic_09cm_area{area}"
        # The masks without eroded borders have the images' own names, in other folders.
        images = download.like(rf"top/{name}\.tif") or download.missing(
            f"top/{name}.tif", "ISPRS_semantic_labeling_Vaihingen.zip"
        )
        masks = download.named(f"{name}_noBoundary.tif", origin="ISPRS's eroded ground truth for Vaihingen")
        heights = download.named(
            f"dsm_09cm_matching_area{area}_normalized.jpg", origin="the normalised DSMs, a separate download"
        )
        return Source(f"{name}.tif", (images[0],), heights[0], (LabelFile(masks[0], repair=_saturated),), by_pixel=True)

    return dict(_ISPRS), {split: list(map(tile, areas.split())) for split, areas in _VAIHINGEN.items()}


def potsdam(download: Download) -> Parts:
    def tile(place: str) -> Source:
        padded = "_".join(number.zfill(2) for number in place.split("_"))
        images = download.named(f"top_potsdam_{place}_IRRG.tif", origin="ISPRS's 3_Ortho_IRRG.zip")
        masks = download.named(
            f"top_potsdam_{place}_label_noBoundary.tif", origin="ISPRS's 5_Labels_all_noBoundary.zip"
        )
        names = (f"dsm_potsdam_{written}_normalized_lastools.jpg" for written in (padded, place))
        heights = download.named(*names, origin="ISPRS's 1_DSM_normalisation.zip")
        return Source(
            images[0].name, (images[0],), heights[0], (LabelFile(masks[0], repair=_saturated),), by_pixel=True
        )

    return dict(_ISPRS), {split: list(map(tile, places.split())) for split, places in _POTSDAM.items()}


def houston(download: Download) -> Parts:
    """Each image tile takes its height and labels by georeference, so no mosaic is needed."""
    origin = "phase 2 of the 2018 IEEE GRSS Data Fusion Contest"
    tiles = download.like(r"UH_NAD83_\d+_\d+\.tif") or download.missing("UH_NAD83_*.tif", origin)
    (height, *_) = download.like(r"DSM_C12/UH17c_GEF051\.tif") or download.named("UH17c_GEF051.tif", origin=origin)
    (training, *_) = download.named("2018_IEEE_GRSS_DFC_GT_TR.tif", origin=origin)
    (testing, *_) = download.named(
        "Test_Labels.tif", "Test_Labels_osr.tif", "Test_Labels", origin="that contest's test ground truth"
    )
    with ExitStack() as stack:
        mask = open_dataset(training, stack)
        (top, bottom), spans = _HOUSTON_VALIDATION
        boxes = tuple(
            (*mask.transform @ (left, bottom), *mask.transform @ (right or max(mask.width, left), top))
            for left, right in spans
        )
    covered = overlapping(tiles, [training], several=False) or download.missing("georeferenced tiles", origin)

    def sources(wanted: bool, **labels: object) -> list[Source]:
        chosen = (tile for tile, masks in zip(tiles, covered, strict=True) if bool(masks) == wanted)
        return [Source(tile.name, (tile,), height, **labels) for tile in chosen]  # type: ignore[arg-type]

    splits = {
        "train": sources(True, labels=(LabelFile(training, repair=_first_band),), labelled_outside=boxes),
        "val": sources(True, labels=(LabelFile(training, repair=_first_band),), labelled_inside=boxes),
        "test": sources(False, labels=(LabelFile(testing, repair=_first_band),)),
    }
    return {name: code for code, name in enumerate(_HOUSTON.split(), 1) if name != "water"}, splits
