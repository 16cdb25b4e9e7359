"""Surveys a generated town by lidar and by camera."""

from pathlib import Path

import laspy
import numpy as np
import pyproj
import rasterio
from scipy import ndimage

from newfound.town.plan import BUILDING, GROUND, PIXEL, ROAD, TANK, TREE, Town

EPSG = 32631
_DENSITY = 14  # pulses per square metre


def write_lidar(town: Town, path: Path, corner: tuple[float, float], seed: int = 0) -> None:
    """A pulse that meets a tree echoes from within its crown, and often from the ground too. Roads count as ground."""
    rng = np.random.default_rng(seed)
    size = len(town.label) * PIXEL
    xy = rng.uniform(0, size, (int(size**2 * _DENSITY), 2))
    walls = np.argwhere(
        np.isin(town.label, (BUILDING, TANK)) & (town.height - ndimage.minimum_filter(town.height, 3) > 2)
    )
    walls = walls.repeat((town.height[tuple(walls.T)] / 4).astype(int) + 1, axis=0)
    xy = np.concatenate([(walls[:, ::-1] + rng.uniform(0.1, 0.9, walls.shape)) * PIXEL, xy])
    cell = tuple((xy[:, ::-1] / PIXEL).astype(int).T)
    label, height = town.label[cell], town.height[cell]
    height = height * np.where(label == TREE, 1 - rng.beta(1, 5, len(xy)) * 0.7, 1)
    height[: len(walls)] *= rng.uniform(0.05, 1, len(walls))
    through = (label == TREE) & (rng.random(len(xy)) < 0.6)
    second = np.count_nonzero(through)

    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), np.array([*corner, 0])
    header.add_crs(pyproj.CRS.from_epsg(EPSG))
    las = laspy.LasData(header)
    las.x, las.y = (np.concatenate([xy, xy[through]]) + corner).T
    las.z = np.concatenate([town.terrain[cell] + height, town.terrain[cell][through]]) + rng.normal(0, 0.02, len(las.x))
    codes = np.concatenate([label, np.full(second, GROUND, np.uint8)])
    brightness = np.select([codes == code for code in (ROAD, TREE, BUILDING, TANK)], (500, 700, 1300, 1900), 1100)
    las.intensity = brightness * rng.lognormal(0, 0.2, len(codes))
    las.classification = np.where(codes == ROAD, GROUND, codes)
    las.number_of_returns = np.concatenate([1 + through, np.full(second, 2)])
    las.return_number = np.concatenate([np.ones(len(xy), int), np.full(second, 2)])
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)


def write_orthophoto(town: Town, stem: Path, corner: tuple[float, float], seed: int = 0) -> None:
    """Writes STEM_rgb.tif, STEM_height.tif and STEM_labels.tif, lit from the south-east."""
    rng = np.random.default_rng(seed)
    north, east = np.clip(np.gradient(town.height, PIXEL), -1.2, 1.2)
    light = 1 + 0.16 * (north - east)
    for distance in range(2, 26, 2):
        caster = np.roll(town.height, (distance, -distance), axis=(0, 1))
        light = np.where(caster - distance * PIXEL * 2.2 > town.height + 0.5, np.minimum(light, 0.62), light)
    rgb = (town.colour * light[..., None] + rng.normal(0, 3, town.colour.shape)).clip(0, 255).astype(np.uint8)
    side = len(town.label)
    grid = rasterio.Affine(PIXEL, 0, corner[0], 0, -PIXEL, corner[1] + side * PIXEL)
    layers = {"rgb": np.moveaxis(rgb, 2, 0), "height": town.height[None].astype(np.float32), "labels": town.label[None]}
    stem.parent.mkdir(parents=True, exist_ok=True)
    for name, bands in layers.items():
        profile = {"count": len(bands), "dtype": bands.dtype, "crs": f"EPSG:{EPSG}", "transform": grid}
        with rasterio.open(f"{stem}_{name}.tif", "w", "GTiff", side, side, compress="deflate", **profile) as dataset:
            dataset.write(bands[:, ::-1])
