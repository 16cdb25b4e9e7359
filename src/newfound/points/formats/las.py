"""LAS, LAZ and COPC input."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import laspy
import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError, reading
from newfound.core.isolation import Isolated
from newfound.points.formats import laz
from newfound.points.formats.base import CHUNK, MAX_POINTS, Chunk, Cloud, check_count
from newfound.points.formats.las_crs import stated_crs
from newfound.points.formats.las_header import LASZIP, read_header

_MOST_POINTS_PER_BYTE = 1000  # LAZ of identical points reaches about a tenth of this
_MOST_CHUNK_BYTES = 128 << 20  # for points with hundreds of extra fields
_MOST_PADDING = 1 << 16  # bytes of zeros that a writer may leave after the points
_NEARBY_STEPS = 1 << 20  # of the scale: 10 km in centimetres. Other bytes lie so near on all axes once in 10^10


class Las(Cloud):
    record_type: np.dtype

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        with path.open("rb") as stream:
            self.header = header = read_header(stream, path)
        header.path = path
        self.record_type = header.point_type
        self.fields = {"x", "y", "z", *laspy.PointFormat(header.format_number).standard_dimension_names}
        self._start, self._end = int(header.fields["points_start"]), header.points_end
        # Some writers of LAS 1.4 fill in only the old count.
        self.count = int(header.fields["count"] or header.fields["legacy_count"])
        check_count(path, self.count, MAX_POINTS)
        if header.is_compressed:
            self._check_compressed_count()
        else:
            self._check_plain_count()
        self.stated_crs = stated_crs(header, path)
        if self.count:
            self._locate()

    def _too_short(self) -> NewfoundError:
        return NewfoundError(f"{self.path}: too short for the {self.count:,} points it claims; copy it again")

    def _check_compressed_count(self) -> None:
        """The decoder checks it more closely, against the chunk table."""
        if self.count > (self._end - self._start) * _MOST_POINTS_PER_BYTE:
            raise self._too_short()
        if not self.header.find(LASZIP):
            raise NewfoundError(f"{self.path}: is compressed, but lacks the record that says how; export it again")
        if not self.count and laz.holds_points(self._start, self._end):
            with closing(self._decoder()):
                raise NewfoundError(f"{self.path}: its header counts no points, but it holds some; export it again")

    def _check_plain_count(self) -> None:
        size = self.record_type.itemsize
        held, rest = divmod(self._end - self._start, size)
        if self.count > held:
            raise self._too_short()
        with self.path.open("rb") as stream:
            stream.seek(self._start + self.count * size)
            uncounted = stream.read(min((held - self.count) * size, _MOST_PADDING + 1))
        if len(uncounted) <= _MOST_PADDING and not any(uncounted):
            return
        if self.count and not self._is_near_last_point(uncounted):
            extra = self._end - self._start - self.count * size
            warn(f"{self.path}: ends in {extra:,} bytes that are neither points nor records; they are left out")
            return
        if self.count or rest:
            raise NewfoundError(
                f"{self.path}: its header counts {self.count:,} points, but its size is that of {held:,}; "
                "export it again"
            )
        warn(f"{self.path}: its header counts no points; the {held:,} that its size holds were read")
        self.count = held

    def _is_near_last_point(self, record: bytes) -> bool:
        """Whether these bytes could be one more point of this survey."""
        fields, start = self.header.fields, self._start + (self.count - 1) * self.record_type.itemsize
        steps = np.fromfile(self.path, "<i4", 3, offset=start).astype(float) - np.frombuffer(record, "<i4", 3)
        span = np.ptp(fields["limits"], axis=1) / np.abs(fields["scales"])
        return bool((np.abs(steps) <= np.fmax(span, _NEARBY_STEPS)).all())

    def _locate(self) -> None:
        """The header's bounds are believed if the first point, which LAZ too stores as it is, lies in them."""
        fields, settings = self.header.fields, self.header.find(LASZIP)
        has_chunks = self.header.is_compressed and settings[0].data[:1] != b"\1"
        stored = np.fromfile(self.path, "<i4", 3, offset=self._start + 8 * has_chunks)
        if len(stored) < 3:
            raise self._too_short()
        first, (high, low) = stored * fields["scales"] + fields["offsets"], fields["limits"].T
        slack = 2 * np.abs(fields["scales"])
        self.position = tuple(first.tolist())
        if np.isfinite([low, high]).all() and ((low - slack <= first) & (first <= high + slack)).all():
            self.box = np.stack([low, high])

    def _decoder(self) -> Isolated:
        settings, size = self.header.find(LASZIP)[0].data, self.record_type.itemsize
        arguments = self.path, settings, self._start, self._end, size, self.count
        return Isolated(self.path, "LAZ", laz.Decoder, *arguments)

    def chunks(self, size: int = CHUNK) -> Iterator[Chunk]:
        size = min(size, _MOST_CHUNK_BYTES // self.record_type.itemsize)
        counts = [min(size, self.count - start) for start in range(0, self.count, size)]
        if self.header.is_compressed and counts:
            with closing(self._decoder()) as decoder:
                for count in counts:
                    yield self.chunk(decoder.call("read", count).view(self.record_type))
            return
        with reading(self.path, "LAS"), self.path.open("rb") as stream:
            stream.seek(self._start)
            for count in counts:
                records = np.fromfile(stream, self.record_type, count)
                if len(records) < count:
                    raise self._too_short()
                yield self.chunk(records)

    def chunk(self, records: np.ndarray) -> Chunk:
        return Chunk(self.header.points(records), self.georeference, records)
