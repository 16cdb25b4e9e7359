"""Labels from the shapes in vector files. This runs in a reader process."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize

from newfound.core.classes import Labelling, named_class, plain
from newfound.core.command import warn
from newfound.core.errors import NewfoundError, not_one_of, reading
from newfound.core.georeference import UNITS
from newfound.core.source import LabelFile
from newfound.rasters.class_field import find_field, resolve_class
from newfound.rasters.labels import EMPTY, UNMATCHED
from newfound.rasters.raster import Grid, Shape, Window
from newfound.rasters.vectors import Layer, layers_of, shapes_in_pixels


class Polygons:
    """Where shapes overlap, the smaller one wins: a building inside a field is a building."""

    def __init__(self, labels: Sequence[LabelFile], grid: Grid, labelling: Labelling, unmatched: Counter[str]) -> None:
        """The pixels of shapes that are of no class are counted into `unmatched`."""
        self.unmatched = unmatched
        shapes: list[shapely.Geometry] = []
        values: list[object] = []
        for label in labels:
            with reading(label.path, "a vector file"):
                for own_shapes, own_values in _read(label, grid, labelling):
                    shapes += own_shapes.tolist()
                    values += own_values
        order = np.argsort(-shapely.area(shapes), kind="stable") if shapes else np.empty(0, int)
        self.tree = shapely.STRtree([shapes[place] for place in order])
        self.values = [values[place] for place in order]
        self.targets = np.append(labelling.from_attributes(self.values), np.int16(EMPTY))  # the last is for no shape

    def __call__(self, window: Window, shape: Shape) -> np.ndarray:
        (top, bottom), (left, right) = window.ranges
        hits = np.sort(self.tree.query(shapely.box(left, top, right, bottom)))
        shown = np.full(shape, -1, np.int32)
        if len(hits):
            grid = Affine.translation(left, top) @ Affine.scale(window.width / shape[1], window.height / shape[0])
            rasterize(zip(self.tree.geometries[hits], hits.tolist(), strict=True), out=shown, transform=grid)
        targets = self.targets[shown]
        for place, count in zip(*np.unique(shown[targets == UNMATCHED], return_counts=True), strict=True):
            self.unmatched[repr(self.values[place])] += int(count)
        return targets


def _read(label: LabelFile, grid: Grid, labelling: Labelling) -> Iterator[tuple[np.ndarray, list]]:
    """Each layer's shapes in pixels, and the value that gives each one's class."""
    problems = []
    for layer in (layers := [layer for layer in _chosen_layers(label, labelling) if layer.bounds]):
        try:
            resolved = resolve_class(label, layer, labelling, grid.name)
        except NewfoundError as error:
            problems.append((layer, error))
            continue
        yield _read_layer(resolved, layer, grid, labelling)
    if problems and len(problems) == len(layers):
        raise problems[0][1]
    for layer, _ in problems:  # such as the outline of the study area
        warn(f"{label.path}: its layer {layer.name} holds none of the classes plainly, and was passed over")


def _chosen_layers(label: LabelFile, labelling: Labelling) -> list[Layer]:
    layers = layers_of(label.path)
    names = [layer.name for layer in layers]
    if label.layer:
        if chosen := [layer for layer in layers if plain(layer.name) == plain(label.layer)]:
            return chosen
        raise NewfoundError(f"{label.path}: {not_one_of('layer', label.layer, names)}")
    if not label.class_name or len(layers) < 2:
        return layers
    if chosen := [layer for layer in layers if named_class(layer.name, labelling.classes) == label.class_name]:
        return chosen
    raise NewfoundError(
        f"{label.path}: has several layers ({', '.join(names)}); in its entry of the dataset file, name the one "
        f'that holds {label.class_name} with `layer = "..."`'
    )


def _metres(width: object, label: LabelFile) -> float:
    """A width from a field, where it may be text with a unit, as in OpenStreetMap. NaN if there is none."""
    if not isinstance(width, str) or not width.strip():
        return float(width) if isinstance(width, int | float) else np.nan
    found = re.fullmatch(r"(\d*[.,]?\d+)\s*(.*)", width.strip().lower())
    if not found or (found[2] and found[2] not in UNITS):
        raise NewfoundError(
            f"{label.path}: its field {label.width} holds '{width}', which is no width; write it as 4, 4 m or 12 ft, "
            "or give one width for all as `width = 6` in its entry of the dataset file"
        )
    return float(found[1].replace(",", ".")) * UNITS.get(found[2], 1.0)


def _read_layer(label: LabelFile, layer: Layer, grid: Grid, labelling: Labelling) -> tuple[np.ndarray, list]:
    width_field = find_field(label.path, label.width, layer) if isinstance(label.width, str) else None
    shapes, fields = shapes_in_pixels(label.path, layer, grid, [*filter(None, {label.attribute, width_field})])
    values = fields[label.attribute].astype(object) if label.attribute else np.full(len(shapes), label.class_name)
    given = fields[width_field].tolist() if width_field else [label.width] * len(shapes)
    widths = np.array([_metres(width, label) for width in given], float)

    shapes, owners = shapely.get_parts(shapes, return_index=True)  # a collection may mix lines and areas
    values, widths = values[owners], widths[owners]
    is_line, has_width = shapely.get_dimensions(shapes) == 1, widths > 0
    if (is_line & ~has_width & (labelling.from_attributes(values.tolist()) != UNMATCHED)).any():
        raise NewfoundError(
            f"{label.path}: has lines, which have no area; buffer them, or give their width in metres as `width = 6` "
            "in its entry of the dataset file"
        )
    pixel = np.sqrt(np.prod(grid.pixel_size or abs(grid.transform.determinant)))  # without a CRS, in the map's unit
    thin = has_width & (shapely.get_dimensions(shapes) < 2)
    shapes[thin] = shapely.buffer(shapes[thin], widths[thin] / 2 / pixel)
    kept = ~shapely.is_empty(shapes) & (~is_line | has_width)
    return shapes[kept], values[kept].tolist()
