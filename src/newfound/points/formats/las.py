"""LAS, LAZ and COPC input."""

import struct
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import laspy
import numpy as np
import pyproj
from pyproj.database import get_units_map

from newfound.core.errors import NewfoundError, reading
from newfound.points.formats.base import CHUNK, MAX_POINTS, Chunk, Cloud, check_count

_HORIZONTAL_UNIT_KEY, _VERTICAL_UNIT_KEY = 3076, 4099
_VLR_HEADER_BYTES = 54
_MOST_POINTS_PER_BYTE = 1000  # LAZ of identical points reaches about a tenth of this


class Las(Cloud):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        size = path.stat().st_size
        _check_record_counts(path, size)
        with laspy.open(path) as reader:
            self.header = header = reader.header
        self.count = header.point_count
        check_count(path, self.count, MAX_POINTS)
        room = size - header.offset_to_point_data
        fits = room * _MOST_POINTS_PER_BYTE if header.are_points_compressed else room // header.point_format.size
        if self.count > max(fits, 0):
            raise NewfoundError(f"{path}: too short for the {self.count:,} points it claims; copy it again")
        self.record_type = header.point_format.dtype()
        self.fields = {"x", "y", "z", *header.point_format.standard_dimension_names}
        self.bounds = (*header.mins[:2].tolist(), *header.maxs[:2].tolist())
        try:
            self.crs = header.parse_crs()
        except pyproj.exceptions.CRSError:
            self.crs = None  # the record itself is still carried through
        keys = {key.id: key.value_offset for vlr in header.vlrs.get("GeoKeyDirectoryVlr") for key in vlr.geo_keys}
        self.unit_keys = _metres(keys.get(_HORIZONTAL_UNIT_KEY)), _metres(keys.get(_VERTICAL_UNIT_KEY))

    def chunks(self, size: int = CHUNK) -> Iterator[Chunk]:
        done = 0
        with reading(self.path, "LAS or LAZ"), laspy.open(self.path) as reader:
            for points in reader.chunk_iterator(size):
                done += len(points)
                yield Chunk(points, points.array)
        if done != self.count:
            raise NewfoundError(f"{self.path}: ends after {done:,} of {self.count:,} points; copy it again")

    def chunk(self, records: np.ndarray) -> Chunk:
        header = self.header
        return Chunk(laspy.ScaleAwarePointRecord(records, header.point_format, header.scales, header.offsets), records)


def _check_record_counts(path: Path, size: int) -> None:
    """laspy would loop over as many records as a damaged header claims."""
    with path.open("rb") as stream:
        head = stream.read(247).ljust(247, b"\0")
    (records,) = struct.unpack_from("<I", head, 100)
    if head[25] >= 4:
        records += struct.unpack_from("<I", head, 243)[0]
    if head.startswith(b"LASF") and records * _VLR_HEADER_BYTES > size:
        raise NewfoundError(f"{path}: too short for the {records:,} header records it claims; copy it again")


@cache
def _metres(unit_code: int | None) -> float | None:
    """The length of an EPSG unit."""
    if unit_code is None:
        return None
    units = get_units_map("EPSG", "linear").values()
    return next((unit.conv_factor for unit in units if unit.code == str(unit_code)), None)
