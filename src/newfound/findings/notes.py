"""What `discover` notes of one input, tile by tile: pieces of unknown objects, and the elements round them.

Notes are a SQLite file beside the outputs, and all of its SQL is here.
They can be made again; decisions are never kept in them.
"""

import io
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

from newfound.core.files import digest

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE tiles (id INTEGER PRIMARY KEY, west, south, east, north, overview BLOB, elements BLOB, photo BLOB);
CREATE TABLE pieces (
    tile, number, count, columns, score, z_min, z_max, is_cut, votes BLOB, look BLOB, outline BLOB, members BLOB
);
"""
_PIECE_COLUMNS = ("number", "count", "columns", "score", "z_min", "z_max", "is_cut", "votes", "look", "outline")
_OVERVIEW = 30_000  # elements of each tile, enough for a map of one tile alone
ELEMENT = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3), ("closest", "u1"), ("score", "<f2"), ("piece", "<i4")])


@dataclass
class Elements:
    """Voxels, cells or pixels, in the input's coordinates."""

    xyz: np.ndarray
    rgb: np.ndarray
    closest: np.ndarray
    score: np.ndarray
    piece: np.ndarray  # its number within the tile, or -1

    def __getitem__(self, index: np.ndarray) -> Elements:
        return Elements(**{name: values[index] for name, values in vars(self).items()})

    @classmethod
    def join(cls, parts: list[Elements]) -> Elements:
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    def packed(self) -> bytes:
        origin, records = self.xyz[0], np.empty(len(self.xyz), ELEMENT)
        for name, values in (vars(self) | {"xyz": self.xyz - origin, "score": self.score.clip(max=6e4)}).items():
            records[name] = values
        planes = records.view(np.uint8).reshape(len(records), -1).T  # like bytes together compress better
        return origin.astype("<f8").tobytes() + zlib.compress(planes.tobytes(), 1)

    @classmethod
    def unpacked(cls, data: bytes) -> Elements:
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
    def unpacked(cls, data: bytes) -> Photo:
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


@dataclass
class NotedPiece:
    """Connected, flagged elements within one tile."""

    number: int  # within the tile
    count: int  # of its elements
    columns: int  # that they fill, seen from above
    score: float  # their sum
    z_min: float
    z_max: float
    is_cut: bool  # whether it may go on in another tile or input
    votes: np.ndarray  # how many are closest to each class
    look: np.ndarray  # the sum of their standardised label-free features
    outline: shapely.Geometry


class Notes:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql, self._lock = connection, threading.Lock()

    def add_tile(
        self, elements: Elements, pieces: Sequence[tuple[NotedPiece, bytes]], photo: Photo | None = None
    ) -> None:
        """Each piece comes with its members' packed runs. Several threads may add at once."""
        bounds = (*elements.xyz[:, :2].min(axis=0), *elements.xyz[:, :2].max(axis=0))
        tile = int.from_bytes(bytes.fromhex(digest(bounds))[:6])  # the same in whatever order tiles finish
        overview = elements[np.random.default_rng(0).permutation(len(elements.xyz))[:_OVERVIEW]]
        blobs = overview.packed(), elements.packed() if pieces else None, photo.packed() if photo else None
        rows = [
            vars(piece)
            | {"tile": tile, "members": runs, "outline": piece.outline.wkb}
            | {"votes": piece.votes.astype("<i8").tobytes(), "look": piece.look.astype("<f4").tobytes()}
            for piece, runs in pieces
        ]
        with self._lock:
            self._sql.execute("INSERT INTO tiles VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (tile, *bounds, *blobs))
            slots = ", ".join(f":{name}" for name in ("tile", *_PIECE_COLUMNS, "members"))
            self._sql.executemany(f"INSERT INTO pieces VALUES ({slots})", rows)

    def pieces(self) -> Iterator[tuple[int, NotedPiece]]:
        """Each with its tile."""
        query = f"SELECT tile, {', '.join(_PIECE_COLUMNS)} FROM pieces ORDER BY tile, number"
        for tile, *numbers, votes, look, outline in self._sql.execute(query):
            arrays = np.frombuffer(votes, "<i8"), np.frombuffer(look, "<f4")
            values: list[Any] = [*numbers, *arrays, shapely.from_wkb(outline)]
            yield tile, NotedPiece(*values)

    def members(self) -> Iterator[tuple[int, int, bytes]]:
        """Each piece's tile, number and packed runs."""
        return self._sql.execute("SELECT tile, number, members FROM pieces")

    def bounds(self) -> list[float]:
        bounds = self._sql.execute("SELECT min(west), min(south), max(east), max(north) FROM tiles").fetchone()
        return [0.0] * 4 if bounds[0] is None else list(bounds)

    def tiles_within(self, bounds: Sequence[float]) -> list[int]:
        query = "SELECT id FROM tiles WHERE east >= ? AND north >= ? AND west <= ? AND south <= ?"
        return [tile for (tile,) in self._sql.execute(query, bounds)]

    def tile(self, tile: int) -> tuple[Elements, Photo | None]:
        """A tile without pieces has only its overview's elements."""
        query = "SELECT coalesce(elements, overview), photo FROM tiles WHERE id = ?"
        elements, photo = self._sql.execute(query, [tile]).fetchone()
        return Elements.unpacked(elements), Photo.unpacked(photo) if photo else None

    def overview(self, most: int) -> list[Elements]:
        """An even sample of about `most` elements, tile by tile."""
        (count,) = self._sql.execute("SELECT count(*) FROM tiles").fetchone()
        share = most // max(count, 1) + 1
        tiles = (Elements.unpacked(blob) for (blob,) in self._sql.execute("SELECT overview FROM tiles"))
        return [tile[np.arange(min(share, len(tile.xyz)))] for tile in tiles]


@contextmanager
def create_notes(path: Path) -> Iterator[Notes]:
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.executescript(_SCHEMA)
        yield Notes(connection)
        connection.commit()


@contextmanager
def open_notes(path: Path) -> Iterator[Notes]:
    path.stat()  # or SQLite would make an empty one. Its read-only URIs cannot name a Windows share
    with closing(sqlite3.connect(path)) as connection:
        yield Notes(connection)
