"""A LAS file's header and records, kept as the bytes that they are.

laspy rewrites the records that it understands, refuses some that it does not, and believes any length that a
damaged file claims. Here every length is checked against the file, and whatever we do not change passes through.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError

# The public header of LAS 1.4 (R15, table 3). Earlier versions end sooner.
FIELDS = np.dtype(
    [
        *[("signature", "S4"), ("source", "<u2"), ("encoding", "<u2"), ("project", "V16")],
        *[("major", "u1"), ("minor", "u1"), ("system", "S32"), ("software", "S32"), ("date", "<u2", 2)],
        *[("header_size", "<u2"), ("points_start", "<u4"), ("records", "<u4")],
        *[("point_format", "u1"), ("point_size", "<u2"), ("legacy_count", "<u4"), ("legacy_returns", "<u4", 5)],
        *[("scales", "<f8", 3), ("offsets", "<f8", 3), ("limits", "<f8", (3, 2))],  # the maximum comes first
        ("waveform_start", "<u8"),
        *[("extended_start", "<u8"), ("extended_records", "<u4"), ("count", "<u8"), ("returns", "<u8", 15)],
    ]
)
INTERNAL_WAVEFORMS, EXTERNAL_WAVEFORMS, CRS_IS_WKT = 2, 4, 16  # bits of the global encoding
COMPRESSED = 0x80  # a bit of the point format
LASZIP, EXTRA_BYTES, WAVEFORMS = (b"laszip encoded", 22204), (b"LASF_Spec", 4), (b"LASF_Spec", 65535)
LONGEST_RECORD = 65535
_LARGEST_HELD = 1 << 20  # a longer extended record stays on disk until it is copied
_MOST_RECORDS = 100_000

Key = tuple[bytes, int]  # a record's user id and number


def fields_size(minor: int) -> int:
    return 227 if minor < 3 else 235 if minor == 3 else FIELDS.itemsize


def _record_head(extended: bool) -> np.dtype:
    length = "<u8" if extended else "<u2"
    return np.dtype([("reserved", "<u2"), ("user", "S16"), ("number", "<u2"), ("length", length), ("about", "S32")])


@dataclass(frozen=True)
class Record:
    """A variable-length record, plain or extended."""

    user: bytes
    number: int
    data: bytes = b""
    about: bytes = b""
    reserved: int = 0
    span: tuple[int, int] | None = None  # where the data starts in the file, and its length, if it is not held

    @property
    def key(self) -> Key:
        return self.user.split(b"\0")[0], self.number

    def head(self, extended: bool) -> bytes:
        values = self.reserved, self.user, self.number, self.span[1] if self.span else len(self.data), self.about
        return np.array(values, _record_head(extended)).tobytes()


@dataclass
class Header:
    fields: np.ndarray  # one of `FIELDS`; zero where the version has no such field
    after_fields: bytes  # LAS 1.5's further fields, or a writer's own
    records: list[Record]
    after_records: bytes
    extended: list[Record] = field(default_factory=list)  # with the waveforms, which LAS 1.3 stores alike
    points_end: int = 0
    path: Path | None = None

    @property
    def format_number(self) -> int:
        return int(self.fields["point_format"]) & 0x3F

    @property
    def is_compressed(self) -> bool:
        return bool(self.fields["point_format"] & COMPRESSED)

    @property
    def point_type(self) -> np.dtype:
        standard = laspy.PointFormat(self.format_number).dtype()
        extra = int(self.fields["point_size"]) - standard.itemsize
        return np.dtype([*standard.descr, *[("extra", f"V{extra}")] * bool(extra)])

    def points(self, records: np.ndarray) -> laspy.ScaleAwarePointRecord:
        """Records of `point_type`, with their fields by name."""
        point_format = laspy.PointFormat(self.format_number)
        return laspy.ScaleAwarePointRecord(records, point_format, self.fields["scales"], self.fields["offsets"])

    def find(self, *keys: Key) -> list[Record]:
        """The records with these keys, in the order of the keys."""
        return [record for key in keys for record in (*self.records, *self.extended) if record.key == key]

    def to_bytes(self) -> bytes:
        """All that comes before the points. The fields that measure it are filled in."""
        size = fields_size(int(self.fields["minor"]))
        records = b"".join(record.head(extended=False) + record.data for record in self.records)
        self.fields["header_size"], self.fields["records"] = size + len(self.after_fields), len(self.records)
        self.fields["points_start"] = size + len(self.after_fields) + len(records) + len(self.after_records)
        return self.fields.tobytes()[:size] + self.after_fields + records + self.after_records


def read_header(stream: BinaryIO, name: object) -> Header:
    size = stream.seek(0, 2)
    stream.seek(0)
    start = stream.read(FIELDS.itemsize)
    if not start.startswith(b"LASF") or len(start) < fields_size(0):
        raise _damaged(name, "does not start as a LAS or LAZ file does")
    known = fields_size(start[25])
    fields = np.frombuffer(start[:known].ljust(FIELDS.itemsize, b"\0"), FIELDS).reshape(()).copy()
    _check_fields(fields, size, name)
    stream.seek(known)
    after_fields = stream.read(int(fields["header_size"]) - known)
    points_start = int(fields["points_start"])
    records = _read_records(stream, int(fields["records"]), points_start, False, name)
    header = Header(fields, after_fields, records, stream.read(points_start - stream.tell()), points_end=size)

    if count := int(fields["extended_records"]):
        header.points_end = int(fields["extended_start"])
        if not points_start <= header.points_end <= size:
            raise _damaged(name, f"is too short for the {count:,} extended records it claims")
        stream.seek(header.points_end)
        header.extended = _read_records(stream, count, size, True, name)
    if fields["waveform_start"] and not header.find(WAVEFORMS):
        _add_waveforms(header, stream, name)
    return header


def _damaged(name: object, fault: str) -> NewfoundError:
    return NewfoundError(f"{name}: {fault}; copy it again, or export it again")


def _check_fields(fields: np.ndarray, size: int, name: object) -> None:
    version, number = (int(fields["major"]), int(fields["minor"])), int(fields["point_format"]) & 0x3F
    if not (1, 0) <= version <= (1, 5) or number > 10:
        raise _damaged(name, f"claims LAS {version[0]}.{version[1]} with point format {number}, which does not exist")
    if fields["point_size"] < laspy.PointFormat(number).size:
        raise _damaged(name, f"claims points of {fields['point_size']} bytes, too few for point format {number}")
    if not fields_size(version[1]) <= fields["header_size"] <= fields["points_start"] <= size:
        raise _damaged(name, "is too short for the header it claims")
    scales, offsets = fields["scales"], fields["offsets"]
    # No survey is stored in steps outside these, and a stray exponent would make every position infinite.
    if not ((np.abs(scales) > 1e-20) & (np.abs(scales) < 1e6) & (np.abs(offsets) < 1e12)).all():
        raise _damaged(name, f"has scales {scales.tolist()} and offsets {offsets.tolist()}, which give no positions")


def _read_records(stream: BinaryIO, count: int, end: int, extended: bool, name: object) -> list[Record]:
    layout, records = _record_head(extended), []
    too_short = _damaged(name, f"is too short for the {count:,} header records it claims")
    for _ in range(count):
        start = stream.tell() + layout.itemsize
        if start > end or count > _MOST_RECORDS:
            raise too_short
        reserved, user, number, length, about = np.frombuffer(stream.read(layout.itemsize), layout)[0].item()
        if start + length > end:
            raise too_short
        if length > _LARGEST_HELD:
            records.append(Record(user, number, b"", about, reserved, (start, length)))
            stream.seek(start + length)
        else:
            records.append(Record(user, number, stream.read(length), about, reserved))
    return records


def _add_waveforms(header: Header, stream: BinaryIO, name: object) -> None:
    """LAS 1.3 has its waveform packets after the points. Writers often leave their length unset."""
    start, layout = int(header.fields["waveform_start"]), _record_head(extended=True)
    data_start = start + layout.itemsize
    if header.fields["points_start"] <= start and data_start <= header.points_end:
        stream.seek(start)
        reserved, _, number, _, about = np.frombuffer(stream.read(layout.itemsize), layout)[0].item()
        if number == WAVEFORMS[1]:
            span = data_start, header.points_end - data_start
            header.extended.insert(0, Record(WAVEFORMS[0], number, b"", about, reserved, span))
            header.points_end = start
            return
    if header.fields["encoding"] & INTERNAL_WAVEFORMS:
        warn(f"{name}: its header points at waveform packets that it does not hold, so its output has none either")
