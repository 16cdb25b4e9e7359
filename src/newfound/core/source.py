"""One input: a file, a stack of band files, or arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from newfound.core.errors import NewfoundError

LAS_SUFFIXES = (".las", ".laz")
TEXT_SUFFIXES = (".xyz", ".pts", ".ptx", ".csv", ".txt", ".asc")
POINT_SUFFIXES = (*LAS_SUFFIXES, *TEXT_SUFFIXES, ".ply", ".e57", ".pcd", ".npy", ".npz")
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jpg", ".jpeg", ".png", ".jp2", ".img", ".asc")
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp")
Box = tuple[float, ...]  # west, south, east, north


@dataclass(frozen=True)
class LabelFile:
    """A mask or a vector file, and what the dataset file says about reading it."""

    path: Path
    attribute: str | None = None  # the field that holds the class
    layer: str | None = None
    class_name: str | None = None  # of everything in it
    width: float | str | None = None  # of its lines and points: metres, or the field that holds them
    is_class_guessed: bool = False  # from its name
    has_small_codes: bool = False  # whether its fellow masks draw the class as 1 or the like, so that 255 is not it
    repair: Callable[[np.ndarray], np.ndarray] | None = field(default=None, repr=False)  # of (bands, rows, columns)


@dataclass(frozen=True, eq=False)
class Source:
    name: str  # how messages and outputs call it: a relative path, with forward slashes
    files: tuple[Path, ...] = ()  # one file, or one for each band
    height: Path | None = None
    labels: tuple[LabelFile, ...] | np.ndarray = ()  # files, or a code for each element
    arrays: Mapping[str, np.ndarray] | None = None  # in place of files
    reader: Callable[[Sequence[Path]], Any] | None = None  # of a cloud that is spread over its files in its own way
    by_pixel: bool = False  # whether the georeference of its height and label files is to be ignored
    crs: str | None = None  # as the user gave it
    nodata: float | Literal["none"] | None = None  # likewise; "none" says that a black or white edge is data
    background: str | None = None  # the class of whatever its labels leave empty
    has_no_objects: bool = False  # it needs no label file
    upright: bool = True  # whether a photo is turned as its orientation tag says
    labelled_inside: tuple[Box, ...] = ()  # rasters: if given, labels count only here
    labelled_outside: tuple[Box, ...] = ()

    def __str__(self) -> str:
        return str(self.files[0]) if self.files else self.name

    @property
    def kind(self) -> str:
        if self.arrays is not None:
            return "rasters" if "image" in self.arrays else "points"
        if kind := kind_of(self.files[0]):
            return kind
        known = " ".join(dict.fromkeys(POINT_SUFFIXES + RASTER_SUFFIXES))
        raise NewfoundError(f"{self}: not a point cloud or raster by its suffix; use one of {known}")

    @property
    def paths(self) -> list[Path]:
        """Every file that was named for it."""
        labels = self.labels if isinstance(self.labels, tuple) else ()
        return [*self.files, *([self.height] if self.height else []), *(item.path for item in labels)]

    def absolute(self) -> Source:
        return replace(self, files=tuple(map(Path.absolute, self.files)), height=self.height and self.height.absolute())


def kind_of(path: Path) -> str | None:
    """By its suffix. Text files of points share .asc with ESRI's grids, which start with their size."""
    suffix = path.suffix.lower()
    if suffix == ".asc" and path.is_file():
        with path.open("rb") as stream:
            if stream.read(64).lstrip().lower().startswith((b"ncols", b"nrows")):
                return "rasters"
    return "points" if suffix in POINT_SUFFIXES else "rasters" if suffix in RASTER_SUFFIXES else None


def parse_nodata(given: float | str | None) -> float | Literal["none"] | None:
    if given is None or str(given).strip().lower() == "none":
        return None if given is None else "none"
    try:
        return float(given)
    except ValueError:
        raise NewfoundError(f"nodata is a number such as 0 or -9999, or none, and not '{given}'") from None


def from_arrays(data: np.ndarray | Mapping[str, np.ndarray], name: str = "array") -> Source:
    """Points as (N, 3), an image as (height, width, bands), or a mapping of named arrays."""
    if isinstance(data, np.ndarray):
        data = {"image" if data.ndim == 3 else "xyz": data}
    arrays = {key: np.asanyarray(value) for key, value in data.items()}
    labels = arrays.pop("labels", None)
    return Source(name, arrays=arrays, labels=() if labels is None else labels)
