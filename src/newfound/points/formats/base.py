"""What a point format offers: a few facts, then chunks of points in the file's order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from newfound.core.errors import NewfoundError
from newfound.core.georeference import Georeference

CHUNK = 500_000
MAX_POINTS = 2_000_000_000
MAX_UNSTREAMED_POINTS = 500_000_000
_FARTHEST = 1e12  # exporters write the lowest or highest float for "no value"
_SAMPLED_POINTS = 100_000
DEFAULT_CHANNELS = ("returns", "intensity", "colour")  # that are used if the data has them
ALL_CHANNELS = ("returns", "intensity", "normals", "colour")

_SPELLINGS = {
    "x": ("x", "easting", "east", "cartesianx"),
    "y": ("y", "northing", "north", "cartesiany"),
    "z": ("z", "elevation", "height", "altitude", "cartesianz"),
    "intensity": ("intensity", "i", "reflectance"),
    "red": ("red", "r", "diffusered", "colorred"),
    "green": ("green", "g", "diffusegreen", "colorgreen"),
    "blue": ("blue", "b", "diffuseblue", "colorblue"),
    "return_number": ("returnnumber",),
    "number_of_returns": ("numberofreturns",),
    "classification": ("classification", "class", "label", "labels", "semclass", "semanticlabel"),
    "withheld": ("withheld",),
}
_FIELDS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def field_name(written: str) -> str | None:
    """The field that a column's name stands for: `//X`, `scalar_Intensity`, `Z (m)` and the like."""
    word = written.casefold().split("(")[0].split("[")[0].removeprefix("scalar_")
    return _FIELDS.get("".join(filter(str.isalnum, word)))


@dataclass
class Chunk:
    """Columns by name: x, y, z, and any other field that the format holds."""

    fields: Mapping[str, Any]
    georeference: Georeference
    raw: np.ndarray | None = None  # LAS records as stored

    def __len__(self) -> int:
        return len(self.fields["x"] if self.raw is None else self.raw)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.fields[name])

    def stored_xyz(self) -> np.ndarray:
        """(3, N) float64, as the file has them."""
        return np.stack([self[axis] for axis in "xyz"], dtype=np.float64)

    def xyz(self) -> np.ndarray:
        """(3, N) float64 with z up, in the file's units. A point without a position has NaN."""
        xyz = self.stored_xyz()
        if self.raw is None:
            xyz[~is_coordinate(xyz)] = np.nan
        return self.georeference.levelled(xyz)

    def withheld(self) -> np.ndarray:
        """LAS defines such points as deleted. They are carried along, and count for nothing."""
        has_flag = self.raw is not None or "withheld" in self.fields
        return self["withheld"] > 0 if has_flag else np.zeros(len(self), bool)

    def channel(self, name: str) -> np.ndarray:
        """(columns, N), as stored. A missing value gets the mean of the others, which makes it unremarkable."""
        values = np.stack([self[field] for field in channel_fields(name)])
        if values.dtype.kind != "f" or (known := np.isfinite(values)).all():
            return values
        means = values.sum(axis=1, where=known, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
        return np.where(known, values, means)


def is_coordinate(values: np.ndarray) -> np.ndarray:
    return np.abs(values) < np.float64(_FARTHEST)


def channel_fields(channel: str) -> tuple[str, ...]:
    return {
        "returns": ("return_number", "number_of_returns"),
        "intensity": ("intensity",),
        "normals": ("nx", "ny", "nz"),
        "colour": ("red", "green", "blue"),
    }[channel]


class Cloud:
    """An opened point cloud."""

    name: str
    count: int
    fields: set[str]
    record_type: np.dtype | None = None  # of `Chunk.raw`, for a format that is streamed
    stated_crs: Any = None  # a pyproj.CRS, or an UnusableCrs
    position: tuple[float, ...] | None = None  # the x, y and z of one of its points, as stored
    box: np.ndarray | None = None  # (2, 3): its lowest and highest coordinates, as stored; strays may lie outside
    sample: np.ndarray | None = None  # (3, N): positions from all over it, if it is read whole
    georeference = Georeference()

    @cached_property
    def bounds(self) -> tuple[float, float, float, float] | None:
        """In plan, if it is streamed. Only then is it read a second time for its neighbours' halos."""
        if self.record_type is None or self.box is None:
            return None
        corners = self.box.T
        if self.georeference.leveller:  # its box is tilted against the ground, so only the points can tell
            levelled = (chunk.xyz() for chunk in self.chunks())
            corners = np.column_stack([end for xyz in levelled for end in (xyz.min(axis=1), xyz.max(axis=1))])
        (west, south), (east, north) = corners[:2].min(axis=1).tolist(), corners[:2].max(axis=1).tolist()
        return west, south, east, north

    def chunks(self, size: int = CHUNK) -> Iterator[Chunk]:
        raise NotImplementedError

    def chunk(self, records: np.ndarray) -> Chunk:
        """Records of `record_type` that were read earlier, as a chunk again."""
        raise NotImplementedError

    def has(self, channel: str) -> bool:
        return self.fields.issuperset(channel_fields(channel))


class Columns(Cloud):
    """A cloud whose format is read whole."""

    def __init__(self, name: object, columns: Mapping[str, np.ndarray]) -> None:
        self.name = str(name)
        self.columns: dict[str, np.ndarray] = {}
        for written, values in sorted(columns.items(), key=lambda item: item[0].casefold() not in _SPELLINGS):
            field, values = field_name(written), np.asarray(values)
            if field and values.dtype.kind not in "iufb":  # text is only carried along
                field = written = f"source_{written}"
            self.columns[field if field and field not in self.columns else written] = values
        if missing := [axis for axis in "xyz" if axis not in self.columns]:
            raise NewfoundError(f"{name}: has no {missing[0]} among {', '.join(columns)}; name the columns x, y, z")
        self.count = len(self.columns["x"])
        for field, values in self.columns.items():
            if values.shape != (self.count,):
                raise NewfoundError(f"{name}: '{field}' has shape {values.shape}; it needs one value per point")
        self.fields = set(self.columns)
        sample = np.stack([self.columns[axis][:: self.count // _SAMPLED_POINTS + 1] for axis in "xyz"], dtype=float)
        sample = sample[:, is_coordinate(sample).all(axis=0)]
        if sample.size:
            low, middle, high = np.percentile(sample, (1, 50, 99), axis=1, method="nearest")
            self.position, self.box, self.sample = tuple(middle.tolist()), np.stack([low, high]), sample

    def chunks(self, size: int = CHUNK) -> Iterator[Chunk]:
        for start in range(0, self.count, size):
            fields = {field: values[start : start + size] for field, values in self.columns.items()}
            yield Chunk(fields, self.georeference)


def colour_range(brightest: float) -> int:
    """Full brightness in a file whose brightest value is this: floats, 8 bits or 16 bits."""
    return 1 if brightest <= 1 else 255 if brightest <= 255 else 65535


def check_count(name: object, count: int, limit: int = MAX_UNSTREAMED_POINTS) -> None:
    if count > limit:
        raise NewfoundError(f"{name}: claims {count:,} points, over the limit of {limit:,}; split it into tiles")
