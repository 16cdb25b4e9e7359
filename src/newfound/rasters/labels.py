"""A raster's labels, from codes, colour masks or polygons, on the raster's own grid."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.enums import ColorInterp, Resampling
from rasterio.windows import Window

from newfound.core.classes import REMOVED, UNLABELLED, Labelling
from newfound.core.errors import NewfoundError, not_one_of, reading
from newfound.core.source import VECTOR_SUFFIXES, Source
from newfound.rasters.reader import Raster, align, gdal_settings, nearest, open_dataset

Shape = tuple[int, int]
Reader = Callable[[Window, Shape], np.ndarray]
_ASIDE_BLOCK = 128  # pixels to a side of the blocks that are set aside for validation


class Labels:
    def __init__(self, source: Source, raster: Raster, labelling: Labelling, stack: ExitStack) -> None:
        self.source, self.raster = source, raster
        self.labelling = labelling
        self.unmatched: Counter[int] = Counter()  # pixels of each mask colour that is no class's
        self._lock = threading.Lock()
        given = source.labels
        self.readers: list[Reader]
        if isinstance(given, np.ndarray):
            if given.shape != raster.shape:
                raise NewfoundError(f"{source}: is {raster.shape} but its labels are {given.shape}; make them equal")
            self.readers = [lambda window, shape: labelling.from_codes(given[nearest(window, shape)])]
        elif not given:
            raise NewfoundError(f'{source}: has no labels; add `labels = "..."` to its entry in the dataset file')
        else:
            self.readers = [self._open(path, source.attribute, stack) for path in given]

    def read(self, window: Window, shape: Shape | None = None) -> np.ndarray:
        shape = shape or (window.height, window.width)
        with self._lock, gdal_settings():
            targets = self.readers[0](window, shape)
            for reader in self.readers[1:]:
                vacant = (targets == UNLABELLED) | (targets == self.labelling.unlisted)
                more = reader(window, shape)
                targets = np.where(vacant & (more != UNLABELLED), more, targets)
        rows, columns = np.ix_(
            *(
                np.linspace(low, high, size, endpoint=False)
                for (low, high), size in zip(window.toranges(), shape, strict=True)
            )
        )
        if boxes := self.source.labelled_inside or self.source.labelled_outside:
            x, y = self.raster.transform @ (columns + 0.5, rows + 0.5)
            inside = np.any(
                [(x > west) & (y > south) & (x < east) & (y < north) for west, south, east, north in boxes], 0
            )
            targets[(inside != bool(self.source.labelled_inside)) & (targets != REMOVED)] = UNLABELLED
        block = max(1, min(_ASIDE_BLOCK, max(self.raster.shape) // 5))
        return self.labelling.keep_part(targets, columns.astype(np.int32) // block, rows.astype(np.int32) // block)

    def _open(self, path: Path, attribute: str | None, stack: ExitStack) -> Reader:
        if path.suffix.lower() in VECTOR_SUFFIXES:
            return _Polygons(path, attribute, self.raster, self.labelling)
        dataset = open_dataset(path, stack)
        palette = None
        by_colour = any(item.colours for item in self.labelling.classes)
        if by_colour and dataset.colorinterp[0] == ColorInterp.palette:
            palette = _pack(np.array(list(dataset.colormap(1).values())).T)
        return partial(self._read_mask, path, align(dataset, self.raster, stack, Resampling.nearest), palette)

    def _read_mask(
        self, path: Path, dataset: Any, palette: np.ndarray | None, window: Window, shape: Shape
    ) -> np.ndarray:
        with reading(path, "a label raster"):
            stored = dataset.read(window=window, out_shape=shape)
        outside = np.isnan(stored[0]) if stored.dtype.kind == "f" else np.zeros(shape, bool)
        if len(stored) in (2, 4):
            outside |= stored[-1] == 0  # transparent
        if stored.dtype.kind == "f":
            stored = np.nan_to_num(stored).clip(-(2**30), 2**30)
        stored = stored.astype(np.int32)
        if self.source.layout == "isprs":  # some masks have colours a little off the palette
            stored = np.where(stored >= 128, 255, 0)
        elif self.source.layout == "houston":
            stored = stored[:1]
        classes = self.labelling.classes
        grey = len(stored) < 3 or bool((stored[:3] == stored[0]).all())
        if not any(item.colours for item in classes) or (
            len(stored) < 3 and palette is None and any(item.codes for item in classes)
        ):
            if not grey:
                raise NewfoundError(f'{path}: is a colour mask; give each class its colour, as in water = "#0000FF"')
            targets = self.labelling.from_codes(stored[0])
        else:
            colours = _pack(stored[[0, 0, 0]] if len(stored) < 3 else stored)
            colours = colours if palette is None else palette.take(stored[0], mode="clip")
            targets = self.labelling.from_colours(colours)
            stray = colours[(targets == self.labelling.unlisted) & ~outside]
            stray = stray[~np.isin(stray, [int(rgb[1:], 16) for item in classes for rgb in item.colours])]
            self.unmatched.update(
                dict(zip(*(part.tolist() for part in np.unique(stray, return_counts=True)), strict=True))
            )
        if dataset.nodata is not None and len(stored) == 1:
            outside |= (stored[0] == dataset.nodata) & (targets == self.labelling.unlisted)
        targets[outside] = UNLABELLED
        return targets


def _pack(rgb: np.ndarray) -> np.ndarray:
    return rgb[0] << 16 | rgb[1] << 8 | rgb[2]


class _Polygons:
    """Where polygons overlap, the smaller one wins: a building inside a field is a building."""

    def __init__(self, path: Path, attribute: str | None, raster: Raster, labelling: Labelling) -> None:
        import pyogrio
        import shapely
        from rasterio.warp import transform, transform_bounds

        self.raster, self.unlisted = raster, labelling.unlisted
        with reading(path, "a vector file"):
            layers = [name for name, geometry in pyogrio.list_layers(path) if geometry]
            if len(layers) != 1:
                raise NewfoundError(f"{path}: has {len(layers)} layers; export the one with the labels by itself")
            about = pyogrio.read_info(path, layer=layers[0])
            field = _label_field(path, attribute, about["fields"].tolist())
            moved = about["crs"] and raster.crs
            bounds = transform_bounds(raster.crs, about["crs"], *raster.bounds()) if moved else raster.bounds()
            _, _, shapes, (values,) = pyogrio.raw.read(path, layer=layers[0], columns=[field], bbox=bounds)
            polygons = shapely.from_wkb(shapes)
            if moved and len(polygons):
                to_raster = partial(transform, about["crs"], raster.crs)
                polygons = shapely.transform(polygons, to_raster, interleaved=False)
        order = np.argsort(-shapely.area(polygons))
        self.tree = shapely.STRtree(polygons[order])
        self.targets = labelling.from_attributes(values[order].tolist())

    def __call__(self, window: Window, shape: Shape) -> np.ndarray:
        import shapely
        from rasterio.features import rasterize

        targets = np.full(shape, self.unlisted, np.int16)
        hits = np.sort(self.tree.query(shapely.box(*self.raster.bounds(window))))
        if len(hits):
            grid = self.raster.transform @ Affine.translation(window.col_off, window.row_off)
            grid = grid @ Affine.scale(window.width / shape[1], window.height / shape[0])
            rasterize(
                zip(self.tree.geometries[hits], self.targets[hits].tolist(), strict=True), out=targets, transform=grid
            )
        return targets


def _label_field(path: Path, attribute: str | None, fields: list[str]) -> str:
    if attribute is None:
        if len(fields) != 1:
            raise NewfoundError(f'{path}: add `attribute = "..."` to name the class field, one of: {", ".join(fields)}')
        return fields[0]
    matches = [field for field in fields if field.casefold() == attribute.casefold()]
    if not matches:
        raise NewfoundError(f"{path}: {not_one_of('attribute', attribute, fields)}")
    return matches[0]


@contextmanager
def open_labels(source: Source, raster: Raster, labelling: Labelling) -> Iterator[Labels]:
    with ExitStack() as stack:
        yield Labels(source, raster, labelling, stack)
