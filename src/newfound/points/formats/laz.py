"""LAZ's compression, through lazrs. The decoder runs in a reader process."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import lazrs
import numpy as np

from newfound.core.errors import NewfoundError

_POINTWISE, _LAYERED = 1, 3  # compressors; the first has no chunks
_ITEMS_START, _ITEM_BYTES, _WAVEPACKET13 = 34, 6, 9
_EMPTY_BYTES = 64  # more than the chunk table of a file without points takes


class Decoder:
    def __init__(self, path: Path, settings: bytes, start: int, end: int, point_size: int, count: int) -> None:
        """The compressed points lie from `start` to `end`."""
        self.stream, self.point_size = path.open("rb"), point_size
        described = lazrs.LazVlr(settings)
        if described.item_size() != point_size:
            raise ValueError(f"its points have {point_size} bytes, and its compressed ones {described.item_size()}")
        held = self._count_range(described, settings[0], start, end)
        if held is not None and count not in held:
            found = f"{held.start:,}" if len(held) == 1 else f"{held.start:,} or more"
            raise NewfoundError(f"{path}: its header counts {count:,} points, but it holds {found}; export it again")
        self.stream.seek(start)
        decoder = lazrs.LasZipDecompressor if held is None else lazrs.ParLasZipDecompressor
        self.decoder = decoder(self.stream, settings) if count else None

    def _count_range(self, described: lazrs.LazVlr, compressor: int, start: int, end: int) -> range | None:
        """How many points the chunk table allows for, if there is one."""
        self.stream.seek(start)
        try:
            chunks = [] if compressor == _POINTWISE else lazrs.read_chunk_table(self.stream, described)
        except lazrs.LazrsError:  # its writer was interrupted; the points can still be read in turn
            chunks = []
        chunks = [chunk for chunk in chunks if chunk[1] >= self.point_size]  # writers may end on an empty one
        if not chunks:
            return None
        before_last, last = sum(points for points, _ in chunks[:-1]), chunks[-1][0]
        if described.uses_variable_size_chunks():
            return range(before_last + last, before_last + last + 1)
        if compressor != _LAYERED:
            return range(before_last + 1, before_last + last + 1)
        # A layered chunk holds its first point as it is, and then its number of points.
        self.stream.seek(start + 8 + sum(size for _, size in chunks[:-1]) + self.point_size)
        (last,) = struct.unpack("<I", self.stream.read(4))
        return range(before_last + last, before_last + last + 1)

    def read(self, count: int) -> np.ndarray:
        data = np.empty(count * self.point_size, np.uint8)
        assert self.decoder
        self.decoder.decompress_many(data)
        return data

    def close(self) -> None:
        self.stream.close()


def holds_points(start: int, end: int) -> bool:
    return end - start > _EMPTY_BYTES


def compression_settings(point_format: int, extra_bytes: int) -> bytes:
    """lazrs writes version 1 of the old waveform fields and calls it version 2, which LASzip then refuses."""
    settings = bytearray(lazrs.LazVlr.new_for_compression(point_format, extra_bytes).record_data())
    for item in range(_ITEMS_START, len(settings), _ITEM_BYTES):
        if struct.unpack_from("<H", settings, item)[0] == _WAVEPACKET13:
            struct.pack_into("<H", settings, item + 4, 1)
    return bytes(settings)


@contextmanager
def compressing(stream: BinaryIO, settings: bytes) -> Iterator[Callable[[memoryview], object]]:
    """Yield a function that compresses points, given as flat bytes, into the stream."""
    try:
        compressor = lazrs.ParLasZipCompressor(stream, lazrs.LazVlr(settings))
        yield compressor.compress_many
        compressor.done()
    except lazrs.LazrsError as error:
        raise OSError(f"its output could not be written ({error}); check that the disk has room") from error
