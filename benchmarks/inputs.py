"""Makes large inputs out of moved copies of a dataset's test files."""

import math
from pathlib import Path

import laspy
import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window

from newfound import Dataset
from newfound.core.files import atomic

CELL = 50  # metres to a side of the squares that the test files are cut into and laid out again
_SQUARE = 500  # pixels, likewise


def make_cloud(dataset: Dataset, path: Path, count: int, thinning: int = 1, stacking: int = 1) -> Path:
    """A square survey of `count` points. Thinning makes it sparser, and stacking jittered copies denser."""
    if path.exists():
        return path
    squares, rng = [], np.random.default_rng(0)
    for source in dataset.split("test"):
        las = laspy.convert(laspy.read(source.files[0]), point_format_id=6)
        las.remove_extra_dims(list(las.point_format.extra_dimension_names))
        xyz = las.xyz - (*las.header.mins[:2], np.quantile(las.z, 0.02))
        cells = (xyz[:, :2] // (CELL + 0.01)).astype(int) @ (1000, 1)
        for cell in np.flatnonzero(np.bincount(cells) > 5 * CELL**2):
            records, own = (
                las.points.array[cells == cell][::thinning].repeat(stacking),
                xyz[cells == cell][::thinning].repeat(stacking, 0),
            )
            own[:, :2] = own[:, :2] % (CELL + 0.01) + rng.normal(0, 0.1 * (stacking > 1), (len(own), 2))
            records["X"], records["Y"], records["Z"] = np.round(own * 100).T
            squares.append(records)
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), np.array([700_000.0, 6_600_000.0, 0])
    side = math.ceil(math.sqrt(count / np.mean([len(square) for square in squares])))
    with atomic(path) as partial, laspy.open(partial, "w", header=header) as writer:
        place = 0
        while count > 0:
            records = squares[place % len(squares)][:count].copy()
            records["X"] += place % side * CELL * 100
            records["Y"] += place // side * CELL * 100
            writer.write_points(laspy.PackedPointRecord(records, header.point_format))
            count, place = count - len(records), place + 1
    return path


def make_raster(dataset: Dataset, path: Path, side: int) -> Path:
    """A tiled, compressed RGB GeoTIFF."""
    if path.exists():
        return path
    squares = [
        np.asarray(Image.open(source.files[0]))[:_SQUARE, :_SQUARE].transpose(2, 0, 1)
        for source in dataset.split("test")
    ]
    profile = {"driver": "GTiff", "count": 3, "dtype": "uint8", "tiled": True, "compress": "deflate", "zlevel": 1}
    profile |= {
        "crs": "EPSG:32640",
        "transform": rasterio.Affine(1, 0, 300_000, 0, -1, 2_800_000),
        "bigtiff": "IF_SAFER",
    }
    across = math.ceil(side / _SQUARE)
    with atomic(path) as partial, rasterio.open(partial, "w", width=side, height=side, **profile) as out:
        for row in range(across):
            strip = np.concatenate(
                [squares[(row * across + column) % len(squares)] for column in range(across)], axis=2
            )
            strip = strip[:, : side - row * _SQUARE, :side]
            out.write(strip, window=Window(0, row * _SQUARE, side, strip.shape[1]))
    return path
