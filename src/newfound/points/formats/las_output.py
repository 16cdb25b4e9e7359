"""Writes the input's LAS records, byte for byte, with three fields added."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct

from newfound.core.classes import NODATA
from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.georeference import Georeference
from newfound.core.results import OutputOptions, ResultChunk
from newfound.points.formats import laz
from newfound.points.formats.las_crs import CRS_KEYS, crs_records, is_other_wkt
from newfound.points.formats.las_header import (
    COMPRESSED,
    CRS_IS_WKT,
    EXTRA_BYTES,
    INTERNAL_WAVEFORMS,
    LASZIP,
    LONGEST_RECORD,
    WAVEFORMS,
    Header,
    Record,
)

OURS = np.dtype([("PredictedClassification", "u1"), ("ClosestKnownClass", "u1"), ("UnknownScore", "<f4")])
_DESCRIPTIONS = (b"Class code; 254 is unknown", b"Code of the nearest known class", b"-log10 of false-alarm rate")
_BYTE, _FLOAT = 1, 9  # LAS's numbers for the types of extra fields
_FIRST_WIDE_FORMAT = 6  # from which on the classification holds codes above 31
_WIDER_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}
_SCAN_ANGLE_STEP = 0.006
_OLD_OVERLAP_CLASS = 12
_COPIED_BYTES = 16 << 20


def write_las(
    header: Header, place: Georeference, chunks: Iterable[ResultChunk], path: Path, options: OutputOptions
) -> None:
    """Each chunk's payload is its records, in `header`'s point format."""
    described, kept = _extra_bytes(header)
    out = _output_header(header, place, described, len(kept), bool(options.fill_codes), path)
    totals = _Totals()
    with path.open("w+b") as stream:
        stream.write(out.to_bytes())
        settings = out.find(LASZIP)
        with laz.compressing(stream, settings[0].data) if settings else nullcontext(stream.write) as write:
            for chunk in chunks:
                records = _output_records(chunk, header, out, kept, options)
                totals.add(out.points(records))
                write(records.view(np.uint8).data)
        stream.seek(0, 2)
        _write_extended(out, stream)
        totals.fill_in(out)
        stream.seek(0)
        stream.write(out.to_bytes())
    _warn_if_outside(header, out)


def _output_records(
    chunk: ResultChunk, header: Header, out: Header, kept: list[int], options: OutputOptions
) -> np.ndarray:
    count, standard = len(chunk.payload), laspy.PointFormat(out.format_number).size
    records = np.zeros(count, out.point_type)
    given, rows = (array.view(np.uint8).reshape(count, -1) for array in (chunk.payload, records))
    points = out.points(records)
    if out.format_number == header.format_number:
        rows[:, :standard] = given[:, :standard]
    else:
        _widen(header.points(chunk.payload), points)
    rows[:, standard : -OURS.itemsize] = given[:, kept]
    predicted, closest = options.codes(chunk)
    ours = rows[:, -OURS.itemsize :].view(OURS)[:, 0]
    for name, values in zip(OURS.names or (), (predicted, closest, chunk.score), strict=True):
        ours[name] = values
    if options.fill_codes:
        delivered = points["classification"]
        filled = np.isin(delivered, options.fill_codes) & (predicted != NODATA)
        points["classification"] = np.where(filled, predicted, delivered)
    return records


def _widen(old: laspy.PackedPointRecord, new: laspy.PackedPointRecord) -> None:
    for name in set(old.point_format.standard_dimension_names) & set(new.point_format.standard_dimension_names):
        new[name] = np.asarray(old[name])
    new["scan_angle"] = np.round(old["scan_angle_rank"] / _SCAN_ANGLE_STEP)
    new["overlap"] = np.asarray(old["classification"]) == _OLD_OVERLAP_CLASS


def _extra_bytes(header: Header) -> tuple[list[bytes], list[int]]:
    """The input's extra fields but ours: their descriptions, and the places of their bytes in a record.

    Some writers spread the descriptions over several records, repeat them, or leave bytes undescribed.
    """
    step = ExtraBytesStruct.size()
    listed = (
        ExtraBytesStruct.from_buffer_copy(record.data, start)
        for record in header.find(EXTRA_BYTES)
        for start in range(0, len(record.data) - step + 1, step)
    )
    start, end = laspy.PointFormat(header.format_number).size, header.point_type.itemsize
    described: list[bytes] = []
    kept: list[int] = []
    for name, field in {field.name: field for field in listed}.items():
        try:
            size = field.dtype().itemsize
        except laspy.LaspyException:  # no such type, so where the later fields lie is unknown
            break
        if start + size > end:
            break
        if name.decode(errors="replace") not in (OURS.names or ()):
            described.append(bytes(field))
            kept += range(start, start + size)
        start += size
    for place in range(start, end):
        described.append(_describe(f"ExtraByte{place}", _BYTE, b"Undescribed in the input"))
        kept.append(place)
    return described, kept


def _describe(name: str, las_type: int, description: bytes) -> bytes:
    field = ExtraBytesStruct.from_buffer_copy(bytes(ExtraBytesStruct.size()))
    field.name, field.data_type, field.description = name.encode(), las_type, description
    return bytes(field)


def _output_header(
    header: Header, place: Georeference, described: list[bytes], kept: int, widen: bool, path: Path
) -> Header:
    number = _WIDER_FORMAT.get(header.format_number, header.format_number) if widen else header.format_number
    widened, extra = number != header.format_number, kept + OURS.itemsize
    states_crs = place.crs is not None and (place.is_given or widened)  # the wider formats need WKT

    def is_kept(record: Record) -> bool:
        """COPC's index and LAZ's settings describe the old layout, and the extra bytes are described anew."""
        replaced = (LASZIP, EXTRA_BYTES, *(CRS_KEYS if place.is_given else ()))
        is_overruled = widened and is_other_wkt(record, place.crs)  # it would now count for more than the keys
        return record.key[0] != b"copc" and record.key not in replaced and not is_overruled

    records, extended = (list(filter(is_kept, own)) for own in (header.records, header.extended))
    out = replace(header, fields=header.fields.copy(), records=records, extended=extended)
    fields = out.fields
    fields["point_format"], fields["point_size"] = number, laspy.PointFormat(number).size + extra
    if widened:
        fields["minor"] = max(fields["minor"], 4)
    if states_crs and place.crs is not None:
        uses_wkt = number >= _FIRST_WIDE_FORMAT
        for record in crs_records(place.crs, not uses_wkt, path.parent):
            if not out.find(record.key):
                records.append(record)
        fields["encoding"] = int(fields["encoding"]) & ~CRS_IS_WKT | CRS_IS_WKT * uses_wkt

    ours = map(_describe, OURS.names or (), (_BYTE, _BYTE, _FLOAT), _DESCRIPTIONS, strict=False)
    records.append(Record(*EXTRA_BYTES, b"".join((*described, *ours)), b"Extra Bytes Record"))
    if len(records[-1].data) > LONGEST_RECORD:
        most = LONGEST_RECORD // ExtraBytesStruct.size() - len(_DESCRIPTIONS)
        raise NewfoundError(f"{header.path}: has {len(described)} extra fields, and LAS holds {most}; remove some")
    if path.suffix.lower() == ".laz":
        fields["point_format"] = number | COMPRESSED
        records.append(Record(*LASZIP, laz.compression_settings(number, extra), b"https://laszip.org"))
    return out


def _write_extended(out: Header, stream: BinaryIO) -> None:
    """A waveform is found by its distance from the start of the waveforms' record, so that may move as a whole."""
    fields = out.fields
    fields["extended_start"], fields["extended_records"] = stream.tell() if out.extended else 0, len(out.extended)
    fields["waveform_start"] = 0
    for record in out.extended:
        if record.key == WAVEFORMS:
            fields["waveform_start"] = stream.tell()
        stream.write(record.head(extended=True) + record.data)
        if record.span and out.path:
            start, length = record.span
            with out.path.open("rb") as source:
                source.seek(start)
                for done in range(0, length, _COPIED_BYTES):
                    stream.write(source.read(min(_COPIED_BYTES, length - done)))
    if not fields["waveform_start"]:
        fields["encoding"] = int(fields["encoding"]) & ~INTERNAL_WAVEFORMS


class _Totals:
    """What the header says about the points."""

    def __init__(self) -> None:
        self.returns = np.zeros(16, np.int64)  # how many have each return number
        self.ends: list[list[tuple[int, int]]] = []  # of each chunk: the highest and lowest X, Y and Z

    def add(self, points: laspy.PackedPointRecord) -> None:
        self.returns += np.bincount(np.asarray(points["return_number"]), minlength=16)
        self.ends.append([(points[axis].max(), points[axis].min()) for axis in "XYZ"])

    def fill_in(self, out: Header) -> None:
        fields, count = out.fields, int(self.returns.sum())
        fields["count"], fields["returns"] = count, self.returns[1:]
        has_legacy = fields["minor"] < 4 or out.format_number < _FIRST_WIDE_FORMAT
        fields["legacy_count"], fields["legacy_returns"] = count * has_legacy, self.returns[1:6] * has_legacy
        ends = np.array(self.ends or np.zeros((1, 3, 2))) * fields["scales"][:, None] + fields["offsets"][:, None]
        fields["limits"] = np.column_stack([ends.max(axis=(0, 2)), ends.min(axis=(0, 2))]) * bool(count)


def _warn_if_outside(header: Header, out: Header) -> None:
    """LAZ has no checksum. Damage to its points decodes as other points, which mostly lie far away."""
    (high, low), (found_high, found_low) = (own.fields["limits"].T for own in (header, out))
    slack = 0.01 * np.abs(high - low) + 2 * np.abs(header.fields["scales"])
    is_outside = (found_high > high + slack).any() or (found_low < low - slack).any()
    if header.path and out.fields["count"] and (high > low).any() and is_outside:
        warn(f"{header.path}: has points outside the bounds in its header; either that is stale, or they are damaged")
