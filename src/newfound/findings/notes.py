"""What `discover` notes of one input, tile by tile: pieces of unknown objects, and the elements round them.

Notes are a SQLite file beside the outputs. They can be made again; decisions are never kept in them.
"""

import io
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE tiles (id INTEGER PRIMARY KEY, west, south, east, north, overview BLOB, elements BLOB, photo BLOB);
CREATE TABLE pieces (
    tile, number, count, columns, score, z_min, z_max, is_cut, votes BLOB, look BLOB, outline BLOB, members BLOB
);
"""
ELEMENT = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3), ("closest", "u1"), ("score", "<f2"), ("piece", "<i4")])


@dataclass
class Elements:
    """Voxels, cells or pixels, in the input's coordinates."""

    xyz: np.ndarray
    rgb: np.ndarray
    closest: np.ndarray
    score: np.ndarray
    piece: np.ndarray  # its number within the tile, or -1

    def __getitem__(self, index: np.ndarray) -> "Elements":
        return Elements(**{name: values[index] for name, values in vars(self).items()})

    @classmethod
    def join(cls, parts: list["Elements"]) -> "Elements":
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    def packed(self) -> bytes:
        origin, records = self.xyz[0], np.empty(len(self.xyz), ELEMENT)
        for name, values in (vars(self) | {"xyz": self.xyz - origin, "score": self.score.clip(max=6e4)}).items():
            records[name] = values
        planes = records.view(np.uint8).reshape(len(records), -1).T  # like bytes together compress better
        return origin.astype("<f8").tobytes() + zlib.compress(planes.tobytes(), 1)

    @classmethod
    def unpacked(cls, data: bytes) -> "Elements":
        planes = np.frombuffer(zlib.decompress(data[24:]), np.uint8).reshape(ELEMENT.itemsize, -1)
        records = planes.T.copy().view(ELEMENT)[:, 0]
        xyz = records["xyz"] + np.frombuffer(data[:24], "<f8")
        return cls(xyz, records["rgb"], records["closest"], records["score"].astype(np.float32), records["piece"])


@dataclass
class Photo:
    """A raster tile's own pixels, of which an element covers `cell` by `cell`."""

    pixels: np.ndarray
    grid: np.ndarray  # rows: the first pixel's corner, the step to the next column, and to the next row
    cell: int

    def packed(self) -> bytes:
        stream = io.BytesIO()
        Image.fromarray(self.pixels).save(stream, "JPEG", quality=88)
        return np.array([*self.grid.ravel(), self.cell], "<f8").tobytes() + stream.getvalue()

    @classmethod
    def unpacked(cls, data: bytes) -> "Photo":
        numbers = np.frombuffer(data[:56], "<f8")
        return cls(np.asarray(Image.open(io.BytesIO(data[56:]))), numbers[:6].reshape(3, 2), int(numbers[6]))

    def refined(self, cells: Elements) -> Elements:
        """The cells' pixels."""
        centres = (cells.xyz[:, :2] - self.grid[0]) @ np.linalg.inv(self.grid[1:])
        offsets = np.indices((self.cell, self.cell)).reshape(2, -1).T + (1 - self.cell) / 2
        places = (centres[:, None] + offsets).reshape(-1, 2)
        pixels = cells[np.repeat(np.arange(len(centres)), len(offsets))]
        pixels.xyz[:, :2] = self.grid[0] + places @ self.grid[1:]
        columns, rows = places.astype(int).clip(0, np.array(self.pixels.shape[1::-1]) - 1).T
        pixels.rgb = self.pixels[rows, columns]
        return pixels


@contextmanager
def read_notes(path: Path) -> Iterator[sqlite3.Connection]:
    path.stat()  # or SQLite would make an empty one. Its read-only URIs cannot name a Windows share
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        yield connection
