"""Writes any cloud as LAS records, and loses none of its columns."""

import io
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.files import encoded
from newfound.core.results import OutputOptions, ResultChunk
from newfound.points.formats.base import Chunk, Cloud, Columns, channel_fields, colour_range, is_coordinate
from newfound.points.formats.las import Las
from newfound.points.formats.las_header import Record, read_header
from newfound.points.formats.las_output import OURS, write_las

_COARSEST_STEP_M = 2e-4  # so that rounding moves no point by more than 0.1 mm
_REACH = 2.1e9  # steps either side of the offset that LAS's 32 bits hold
_MOST_STRAYS = 0.01  # a greater share of far points is part of the cloud
_LARGEST = {"intensity": 65535, "classification": 255, "return_number": 15, "number_of_returns": 15, "withheld": 1}
_COLOUR = channel_fields("colour")
_LONGEST_NAME = 28  # of LAS's 32 bytes, which leaves room to tell two apart
_MOST_EXTRA = 338
TEXTS = (b"newfound", 1)  # the record that lists the texts for which a field's numbers stand


def write_cloud(cloud: Cloud, chunks: Iterable[ResultChunk], path: Path, options: OutputOptions) -> None:
    """Each chunk's payload is its chunk of the cloud."""
    if isinstance(cloud, Las):
        records = (replace(chunk, payload=chunk.payload.raw) for chunk in chunks)
        write_las(cloud.header, cloud.georeference, records, path, options)
        return
    assert isinstance(cloud, Columns)
    las = AsLas(cloud)
    records = (replace(chunk, payload=las.records(chunk.payload)) for chunk in chunks)
    write_las(las.header, replace(cloud.georeference, is_given=True), records, path, options)


class AsLas:
    """A column that does not fit its LAS field is kept whole as an extra one, `source_NAME`."""

    def __init__(self, cloud: Columns) -> None:
        columns, self._done = cloud.columns, 0
        self._layout = layout = laspy.LasHeader(version="1.4", point_format=7 if cloud.has("colour") else 6)
        layout.generating_software = "newfound"
        layout.global_encoding.wkt = True
        self.standard = [name for name, top in _LARGEST.items() if name in columns and _fits(columns[name], top)]
        exact = {*self._place(cloud), *self.standard, *(OURS.names or ())}
        self.colour_gain = 0.0
        if cloud.has("colour"):
            full = colour_range(max(np.nanmax(columns[name], initial=0) for name in _COLOUR))
            self.colour_gain = 65535 / full
            exact |= {name for name in _COLOUR if _fits(columns[name], full)}
        self.extra: dict[str, np.ndarray] = {}
        texts = self._add_extra({name: values for name, values in columns.items() if name not in exact}, cloud.name)

        layout.write_to(stream := io.BytesIO())
        self.header = read_header(stream, cloud.name)
        if texts:
            data = encoded(json.dumps(texts, ensure_ascii=False))
            self.header.extended.append(Record(*TEXTS, data, b"Texts of numbered fields, JSON"))

    def _place(self, cloud: Columns) -> list[str]:
        """Choose the scales and offsets. Returns the axes that they hold to full precision."""
        exact, scales, offsets = [], [], []
        for axis, metres in zip("xyz", cloud.georeference.metres, strict=True):
            values = cloud.columns[axis][is_coordinate(cloud.columns[axis])].astype(np.float64)
            scale = 10 ** np.floor(np.log10(_COARSEST_STEP_M / abs(metres)))
            middle = np.percentile(values, 50, method="nearest") if len(values) else 0.0
            middle = np.round(middle, -round(np.log10(scale)) - 4)  # a whole metre, or about that
            far = np.abs(values - middle) > _REACH * scale
            if not far.any():
                exact.append(axis)
            elif far.sum() > max(_MOST_STRAYS * len(values), 1) and np.ptp(values[far]):  # a fill value is one number
                middle = np.round((values.min() + values.max()) / 2)
                scale = max(scale, 10 ** np.ceil(np.log10((np.ptp(values) + 2) / 2 / _REACH)))
            scales.append(scale)
            offsets.append(middle)
        self._layout.scales, self._layout.offsets = np.array(scales), np.array(offsets)
        if inexact := ", ".join(f"source_{axis}" for axis in "xyz" if axis not in exact):
            warn(f"{cloud.name}: some points lie too far off for LAS to hold them to 0.1 mm; {inexact} has the values")
        return exact

    def _add_extra(self, columns: dict[str, np.ndarray], cloud_name: str) -> dict[str, list[str]]:
        """Text is stored as a number for each distinct text. Returns those lists."""
        if len(columns) > _MOST_EXTRA:
            raise NewfoundError(f"{cloud_name}: has {len(columns)} further columns, and LAS holds {_MOST_EXTRA}")
        point_format, texts = self._layout.point_format, {}
        reserved = {"x", "y", "z", "extra", *point_format.dimension_names, *point_format.dtype().names}
        for name, values in columns.items():
            label = encoded(f"source_{name}" if name in reserved else name)[:_LONGEST_NAME].decode(errors="ignore")
            label = f"{label}_{len(self.extra)}" if label in self.extra else label
            if values.dtype.kind not in "iufb":
                distinct, numbers = np.unique(values.astype(np.dtypes.StringDType()), return_inverse=True)
                texts[label], values = distinct.tolist(), numbers.astype(np.uint32)
            kind = {"b1": "u1", "f2": "f4", "f16": "f8"}.get(values.dtype.str[1:], values.dtype.str[1:])
            self.extra[label] = values
            self._layout.add_extra_dim(laspy.ExtraBytesParams(label, kind))
        return texts

    def records(self, chunk: Chunk) -> np.ndarray:
        """Of the next chunk. A coordinate that LAS cannot hold becomes the middle one, and withholds its point."""
        layout = self._layout
        points = laspy.ScaleAwarePointRecord.zeros(len(chunk), header=layout)
        steps = (chunk.stored_xyz() - layout.offsets[:, None]) / layout.scales[:, None]
        fits = np.abs(steps) <= _REACH
        points["X"], points["Y"], points["Z"] = np.where(fits, np.round(steps), 0)
        points["return_number"] = points["number_of_returns"] = np.ones(len(chunk), np.uint8)
        for name in self.standard:
            points[name] = chunk[name].astype(np.uint16 if name == "intensity" else np.uint8)
        points["withheld"] = chunk.withheld() | ~fits.all(axis=0)
        for name in _COLOUR if self.colour_gain else ():
            points[name] = np.clip(np.round(np.nan_to_num(chunk[name]) * self.colour_gain), 0, 65535)
        for label, values in self.extra.items():
            points[label] = values[self._done : self._done + len(chunk)]
        self._done += len(chunk)
        return points.array.view(self.header.point_type)


def _fits(values: np.ndarray, top: int) -> bool:
    return bool(((values >= 0) & (values <= top) & (values == np.round(values))).all())
