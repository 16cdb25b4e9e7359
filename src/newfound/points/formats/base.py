"""What a point format offers: a few facts, then chunks of points in the file's order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from newfound.core.errors import NewfoundError

CHUNK = 500_000
MAX_POINTS = 2_000_000_000
MAX_UNSTREAMED_POINTS = 500_000_000
CHANNELS = ("returns", "intensity", "colour")  # that are used if the data has them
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
    "classification": ("classification", "class", "label", "labels"),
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
    raw: np.ndarray | None = None  # LAS records as stored

    def __len__(self) -> int:
        return len(self.fields["x"] if self.raw is None else self.raw)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.fields[name])

    def xyz(self) -> np.ndarray:
        """(3, N) float64, in the file's units."""
        return np.stack([self[axis] for axis in "xyz"], dtype=np.float64)

    def channel(self, name: str) -> np.ndarray:
        """(columns, N), as stored, and zero where a value is missing."""
        values = np.stack([self[field] for field in channel_fields(name)])
        return np.nan_to_num(values, posinf=0, neginf=0) if values.dtype.kind == "f" else values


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
    crs: Any = None  # pyproj.CRS
    bounds: tuple[float, float, float, float] | None = None
    unit_keys: tuple[float | None, float | None] = (None, None)  # metres per unit, where not in the CRS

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
            field = field_name(written)
            self.columns[field if field and field not in self.columns else written] = np.asarray(values)
        if missing := [axis for axis in "xyz" if axis not in self.columns]:
            raise NewfoundError(f"{name}: has no {missing[0]} among {', '.join(columns)}; name the columns x, y, z")
        self.count = len(self.columns["x"])
        for field, values in self.columns.items():
            if values.shape != (self.count,):
                raise NewfoundError(f"{name}: '{field}' has shape {values.shape}; it needs one value per point")
        self.fields = set(self.columns)

    def chunks(self, size: int = CHUNK) -> Iterator[Chunk]:
        for start in range(0, self.count, size):
            yield Chunk({field: values[start : start + size] for field, values in self.columns.items()})


def colour_range(brightest: float) -> int:
    """Full brightness in a file whose brightest value is this: floats, 8 bits or 16 bits."""
    return 1 if brightest <= 1 else 255 if brightest <= 255 else 65535


def check_count(name: object, count: int, limit: int = MAX_UNSTREAMED_POINTS) -> None:
    if count > limit:
        raise NewfoundError(f"{name}: claims {count:,} points, over the limit of {limit:,}; split it into tiles")
