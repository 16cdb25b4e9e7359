"""Writes any cloud as LAS records. A format that cannot carry fields loses none of its numeric columns."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np

from newfound.core.kind import Block, Style
from newfound.points.formats.base import Chunk, Cloud, Columns, channel_fields, colour_range
from newfound.points.formats.las import Las
from newfound.points.formats.las_output import OURS, write_las

_FINEST_SCALE = 1e-4
_LARGEST = {"intensity": 65535, "classification": 255, "return_number": 15, "number_of_returns": 15}
_COLOUR = channel_fields("colour")


def write_cloud(cloud: Cloud, blocks: Iterable[Block], path: Path, style: Style) -> None:
    """Each block's payload is its chunk of the cloud."""
    if isinstance(cloud, Las):
        write_las(cloud.header, (replace(block, payload=block.payload.raw) for block in blocks), path, style)
        return
    assert isinstance(cloud, Columns)
    las = AsLas(cloud)
    write_las(las.header, (replace(block, payload=las.records(block.payload)) for block in blocks), path, style)


class AsLas:
    """A column that does not fit its LAS field is kept whole as an extra one, `source_NAME`."""

    def __init__(self, cloud: Columns) -> None:
        self.header = header = laspy.LasHeader(version="1.4", point_format=7 if cloud.has("colour") else 6)
        columns = cloud.columns
        finite = np.isfinite([columns[axis] for axis in "xyz"]).all(axis=0)
        if finite.any():
            low, high = np.array([(columns[axis][finite].min(), columns[axis][finite].max()) for axis in "xyz"]).T
            header.offsets = np.round((low + high) / 2).astype(np.float64)
            header.scales = np.maximum(_FINEST_SCALE, 10 ** np.ceil(np.log10((high - low + 2) / 4e9)))
        self.standard = [name for name, top in _LARGEST.items() if name in columns and _fits(columns[name], top)]
        self.colour_gain = 0.0
        if cloud.has("colour"):
            self.colour_gain = 65535 / colour_range(max(np.nanmax(columns[name], initial=0) for name in _COLOUR))
        placed = {"x", "y", "z", *self.standard, *(_COLOUR if self.colour_gain else ()), *(OURS.names or ())}
        reserved = {*header.point_format.dimension_names, *header.point_format.dtype().names}
        self.extra: dict[str, str] = {}
        for name, values in columns.items():
            if name not in placed and values.dtype.kind in "iufb":
                label = (f"source_{name}" if name in reserved else name).encode()[:28].decode(errors="ignore")
                self.extra[name] = f"{label}_{len(self.extra)}" if label in self.extra.values() else label
                kind = {"b1": "u1", "f2": "f4"}.get(values.dtype.str[1:], values.dtype.str[1:])
                header.add_extra_dim(laspy.ExtraBytesParams(self.extra[name], kind))

    def records(self, chunk: Chunk) -> np.ndarray:
        """A point without a position keeps its place, at the middle of the cloud and marked as withheld."""
        points = laspy.ScaleAwarePointRecord.zeros(len(chunk), header=self.header)
        xyz = chunk.xyz()
        finite = np.isfinite(xyz).all(axis=0)
        points.x, points.y, points.z = np.where(finite, xyz, self.header.offsets[:, None])
        points["withheld"] = ~finite
        points["return_number"] = points["number_of_returns"] = np.ones(len(chunk), np.uint8)
        for name in self.standard:
            points[name] = chunk[name].astype(np.uint16 if name == "intensity" else np.uint8)
        for name in _COLOUR if self.colour_gain else ():
            points[name] = np.clip(np.round(np.nan_to_num(chunk[name]) * self.colour_gain), 0, 65535)
        for name, label in self.extra.items():
            points[label] = chunk[name]
        return points.array


def _fits(values: np.ndarray, top: int) -> bool:
    return bool(((values >= 0) & (values <= top) & (values == np.round(values))).all())
