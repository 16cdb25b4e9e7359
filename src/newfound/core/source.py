"""One input: a file, a stack of band files, or arrays."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from newfound.core.errors import NewfoundError
from newfound.core.files import digest, stamp

LAS_SUFFIXES = (".las", ".laz")
TEXT_SUFFIXES = (".xyz", ".pts", ".ptx", ".csv", ".txt", ".asc")
POINT_SUFFIXES = (*LAS_SUFFIXES, *TEXT_SUFFIXES, ".ply", ".e57", ".pcd", ".npy", ".npz")
RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jpg", ".jpeg", ".png", ".jp2", ".img")
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp")
Box = tuple[float, ...]  # west, south, east, north


@dataclass(frozen=True, eq=False)
class Source:
    name: str  # how messages and outputs call it: a relative path, with forward slashes
    files: tuple[Path, ...] = ()  # one file, or one for each band
    height: Path | None = None
    labels: tuple[Path, ...] | np.ndarray = ()  # files, or a code for each element
    attribute: str | None = None
    arrays: Mapping[str, np.ndarray] | None = None  # in place of files
    layout: str | None = None  # the public data set whose conventions its files follow
    labelled_inside: tuple[Box, ...] = ()  # rasters: if given, labels count only here
    labelled_outside: tuple[Box, ...] = ()

    def __str__(self) -> str:
        return str(self.files[0]) if self.files else self.name

    @property
    def kind(self) -> str:
        if self.arrays is not None:
            return "rasters" if "image" in self.arrays else "points"
        suffix = self.files[0].suffix.lower()
        if suffix not in POINT_SUFFIXES + RASTER_SUFFIXES:
            known = " ".join(POINT_SUFFIXES + RASTER_SUFFIXES)
            raise NewfoundError(f"{self}: not a point cloud or raster by its suffix; use one of {known}")
        return "points" if suffix in POINT_SUFFIXES else "rasters"

    @property
    def paths(self) -> list[Path]:
        """Every file that it is made of."""
        labels = self.labels if isinstance(self.labels, tuple) else ()
        return [*self.files, *([self.height] if self.height else []), *labels]

    def absolute(self) -> "Source":
        return replace(self, files=tuple(map(Path.absolute, self.files)), height=self.height and self.height.absolute())

    def fingerprint(self) -> str:
        """Changes when the input does."""
        arrays = [*(self.arrays or {}).values(), *([] if isinstance(self.labels, tuple) else [self.labels])]
        hashes = [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
        return digest([stamp(path) for path in self.paths], self.attribute, hashes)


def from_arrays(data: np.ndarray | Mapping[str, np.ndarray], name: str = "array") -> Source:
    """Points as (N, 3), an image as (height, width, bands), or a mapping of named arrays."""
    if isinstance(data, np.ndarray):
        data = {"image" if data.ndim == 3 else "xyz": data}
    arrays = {key: np.asanyarray(value) for key, value in data.items()}
    labels = arrays.pop("labels", None)
    return Source(name, arrays=arrays, labels=() if labels is None else labels)
