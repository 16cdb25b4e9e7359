"""Writes the class and score rasters, on the input's grid."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning

from newfound.core.classes import NODATA, UNKNOWN, UNKNOWN_COLOUR
from newfound.core.results import OutputOptions, ResultChunk
from newfound.rasters.gdal import gdal_settings
from newfound.rasters.raster import STRIP_ROWS, Grid


def write_rasters(grid: Grid, chunks: Iterable[ResultChunk], paths: Sequence[Path], options: OutputOptions) -> None:
    """`paths` are those of the classes, the score, and the side file of each. The last is seldom needed."""
    names = {item.code: item.name for item in options.classes} | {UNKNOWN: "unknown"}
    colours = {item.code: item.colour for item in options.classes} | {UNKNOWN: UNKNOWN_COLOUR}
    with (
        gdal_settings(),
        rasterio.Env(GDAL_PAM_ENABLED=False),  # GDAL would name a side file after the hidden path
        _open(paths[0], "w", dtype="uint8", nodata=NODATA, **_profile(grid)) as classes,
        _open(paths[1], "w", dtype="float32", nodata=np.nan, predictor=3, **_profile(grid)) as scores,
    ):
        classes.write_colormap(1, {code: (*bytes.fromhex(colour[1:]), 255) for code, colour in colours.items()})
        classes.update_tags(1, **{f"CLASS_{code}": name for code, name in names.items()})
        classes.set_band_description(1, "PredictedClassification")
        scores.set_band_description(1, "UnknownScore")
        scores.update_tags(1, THRESHOLD=options.threshold)
        for chunk in chunks:
            classes.write(options.codes(chunk)[0], 1, window=chunk.payload.ranges)
            scores.write(chunk.score, 1, window=chunk.payload.ranges)
    for path in paths[:2]:
        _check_whole(path, 0)  # first, since GDAL crashes if it builds overviews of a file that was cut short
        if max(grid.shape) > 1:
            _add_overviews(path, max(1, (max(grid.shape) // STRIP_ROWS).bit_length()))
    _write_side_files(grid, names, paths)


def _write_side_files(grid: Grid, names: dict[int, str], paths: Sequence[Path]) -> None:
    """GDAL reads class names from there, and also a coordinate system that GeoTIFF's keys cannot describe."""
    root = ElementTree.Element("PAMDataset")
    with _open(paths[0]) as written:
        if grid.crs and not grid.gcps[0] and written.crs != grid.crs:
            ElementTree.SubElement(root, "SRS").text = grid.crs.to_wkt(version="WKT2_2019")
            ElementTree.ElementTree(root).write(paths[3], encoding="utf-8")
    listed = ElementTree.SubElement(ElementTree.SubElement(root, "PAMRasterBand", band="1"), "CategoryNames")
    for code in range(NODATA):
        ElementTree.SubElement(listed, "Category").text = names.get(code, "")
    ElementTree.ElementTree(root).write(paths[2], encoding="utf-8")


def _open(path: Path, *mode: str, **profile: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):  # photographs are welcome
        return rasterio.open(path, *mode, **profile)


def _profile(grid: Grid) -> dict[str, Any]:
    profile = {"driver": "GTiff", "height": grid.shape[0], "width": grid.shape[1], "count": 1}
    profile |= {"tiled": True, "blockxsize": STRIP_ROWS, "blockysize": STRIP_ROWS, "bigtiff": "IF_SAFER"}
    profile |= {"compress": "deflate", "zlevel": 1, "crs": grid.crs, "rpcs": grid.rpcs}
    if grid.gcps[0]:
        return profile | {"gcps": grid.gcps[0], "crs": grid.gcps[1] or rasterio.CRS()}
    # A photo that was turned upright gets the transform that lays it over the photo as a GIS shows that.
    return profile | {"transform": grid.to_map} if grid.is_placed or grid.orientation != 1 else profile


def _no_room(path: Path) -> OSError:
    return OSError(f"could not write all of {path.parent}; check that the disk has room")


def _add_overviews(path: Path, count: int) -> None:
    try:
        with gdal_settings(), rasterio.Env(ZLEVEL_OVERVIEW=1), _open(path, "r+") as dataset:
            dataset.build_overviews([2 ** (level + 1) for level in range(count)], Resampling.nearest)
    except CPLE_BaseError as error:
        raise _no_room(path) from error
    _check_whole(path, count)


def _check_whole(path: Path, overviews: int) -> None:
    """GDAL writes its last blocks when a file is closed, and rasterio does not report it if that fails."""
    size = path.stat().st_size
    with _open(path) as dataset:
        if len(dataset.overviews(1)) != overviews:
            raise _no_room(path)
        for level in (None, *range(overviews)):
            shrink = STRIP_ROWS * (1 if level is None else 2 ** (level + 1))
            for y, x in np.ndindex(-(-dataset.height // shrink), -(-dataset.width // shrink)):
                start, length = (
                    int(dataset.get_tag_item(f"BLOCK_{what}_{x}_{y}", "TIFF", bidx=1, ovr=level) or 0)
                    for what in ("OFFSET", "SIZE")
                )
                if not length or start + length > size:
                    raise _no_room(path)
