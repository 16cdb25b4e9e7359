"""Writes the input's LAS records, byte for byte, with three fields added."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import laspy
import lazrs
import numpy as np
from laspy.vlrs.known import ExtraBytesStruct
from laspy.vlrs.vlrlist import VLRList

from newfound.core.kind import Block, Style

OURS = np.dtype([("PredictedClassification", "u1"), ("ClosestKnownClass", "u1"), ("UnknownScore", "<f4")])
_DESCRIPTIONS = (b"Class code; 254 is unknown", b"Code of the nearest known class", b"-log10 of false-alarm rate")
_LAS_TYPES = (1, 1, 9)
_WIDER_FORMAT = {0: 6, 1: 6, 2: 7, 3: 7, 4: 9, 5: 10}  # whose classification holds codes above 31
_SCAN_ANGLE_STEP = 0.006


def write_las(header: laspy.LasHeader, blocks: Iterable[Block], path: Path, style: Style) -> None:
    """Each block's payload is its records, in `header`'s point format."""
    source = header.point_format
    target = laspy.PointFormat(_WIDER_FORMAT.get(source.id, source.id) if style.fill_codes else source.id)
    described, kept = _extra_bytes(header)
    standard = target.size
    out = _output_header(header, target, described, len(kept) + OURS.itemsize)
    compress = path.suffix.lower() == ".laz"
    with _disk_errors(), laspy.open(path, "w", header=out, do_compress=compress, encoding_errors="ignore") as writer:
        for block in blocks:
            given = block.payload.view(np.uint8).reshape(len(block.payload), -1)
            rows = np.zeros((len(given), out.point_format.size), np.uint8)
            points = laspy.PackedPointRecord(rows.view(out.point_format.dtype())[:, 0], out.point_format)
            if target.id == source.id:
                rows[:, :standard] = given[:, :standard]
            else:
                _widen(laspy.PackedPointRecord(block.payload, source), points)
            rows[:, standard : -OURS.itemsize] = given[:, kept]
            predicted, closest = style.codes(block)
            ours = rows[:, -OURS.itemsize :].view(OURS)[:, 0]
            for name, values in zip(OURS.names or (), (predicted, closest, block.score), strict=True):
                ours[name] = values
            if style.fill_codes:
                delivered = points["classification"]
                points["classification"] = np.where(np.isin(delivered, style.fill_codes), predicted, delivered)
            writer.write_points(points)
        if header.evlrs:
            writer.write_evlrs(VLRList(filter(_is_kept, header.evlrs)))


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except lazrs.LazrsError as error:
        raise OSError(f"its output could not be written ({error}); check that the disk has room") from error


def _is_kept(record: laspy.VLR) -> bool:
    """COPC's index and LAZ's settings describe the old layout, and the extra bytes are described anew."""
    return record.user_id not in ("copc", "laszip encoded") and (record.user_id, record.record_id) != ("LASF_Spec", 4)


def _extra_bytes(header: laspy.LasHeader) -> tuple[list[bytes], list[int]]:
    """The input's extra fields but ours: their descriptions, and the places of their bytes in a record.

    Some writers spread the descriptions over several records, repeat them, or leave bytes undescribed.
    """
    records = [record for record in (*header.vlrs, *(header.evlrs or ())) if hasattr(record, "extra_bytes_structs")]
    fields = {field.name: field for record in records for field in record.extra_bytes_structs}
    start, end = header.point_format.num_standard_bytes, header.point_format.size
    described: list[bytes] = []
    kept: list[int] = []
    for name, field in fields.items():
        size = field.dtype().itemsize
        if start + size > end:
            break
        if name.decode(errors="replace") not in (OURS.names or ()):
            described.append(bytes(field))
            kept += range(start, start + size)
        start += size
    for place in range(start, end):
        described.append(_describe(f"ExtraByte{place}".encode(), 1, b"Undescribed in the input"))
        kept.append(place)
    return described, kept


def _describe(name: bytes, las_type: int, description: bytes) -> bytes:
    field = ExtraBytesStruct.from_buffer_copy(bytes(ExtraBytesStruct.size()))
    field.name, field.data_type, field.description = name, las_type, description
    return bytes(field)


def _output_header(
    header: laspy.LasHeader, target: laspy.PointFormat, described: list[bytes], extra: int
) -> laspy.LasHeader:
    out = copy.copy(header)
    out.global_encoding = copy.copy(header.global_encoding)
    out.vlrs = list(filter(_is_kept, header.vlrs))
    out.evlrs = None
    widened = target.id != header.point_format.id
    target.add_extra_dimension(laspy.ExtraBytesParams("bytes", f"{extra}u1"))
    out.set_version_and_point_format(laspy.header.Version(1, 4) if widened else header.version, target)
    if widened and not out.vlrs.get("WktCoordinateSystemVlr") and (crs := header.parse_crs()):
        # These formats need WKT. The GeoTIFF keys stay, since they may be the only record of the height's unit.
        out.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs.to_wkt("WKT1_GDAL") or crs.to_wkt()))
    if widened:
        out.global_encoding.wkt = bool(out.vlrs.get("WktCoordinateSystemVlr"))
    ours = map(_describe, (name.encode() for name in OURS.names or ()), _LAS_TYPES, _DESCRIPTIONS)
    out.vlrs.extract("ExtraBytesVlr")
    out.vlrs.append(laspy.VLR("LASF_Spec", 4, "Extra Bytes Record", b"".join((*described, *ours))))
    return out


def _widen(old: laspy.PackedPointRecord, new: laspy.PackedPointRecord) -> None:
    for name in set(old.point_format.standard_dimension_names) & set(new.point_format.standard_dimension_names):
        new[name] = np.asarray(old[name])
    new["scan_angle"] = np.round(old["scan_angle_rank"] / _SCAN_ANGLE_STEP)
