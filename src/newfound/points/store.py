"""One cloud's points, sorted into square blocks on disk, so that any area can be fetched without the rest."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from newfound.core.classes import REMOVED, UNLABELLED, Labelling
from newfound.core.errors import NewfoundError
from newfound.core.kernels import kernel
from newfound.core.spill import Spill
from newfound.points import ground
from newfound.points.formats.base import Chunk, Cloud, colour_range
from newfound.points.spec import BLOCK, GROUND_CELL, PointSpec

# Columns of a table of points. Lengths are in voxels, and the channels follow.
X, Y, Z, HEIGHT, TARGET, FIRST_CHANNEL = range(6)
CHANNEL_WIDTHS = {"returns": 2, "intensity": 1, "normals": 3, "colour": 3}
TERRAIN_CONTEXT = 4  # blocks
MAX_BLOCKS = 500_000
_CELLS = BLOCK // GROUND_CELL
_FARTHEST = 2.0**30  # voxels from the origin; beyond it a coordinate is no position

Key = tuple[int, int]
Spans = list[tuple[int, int]]


@dataclass
class Run:
    """The rows that one chunk of the input became."""

    start: int
    kept: int  # how many rows; withheld and removed points, and those without a position, have none
    length: int


def channel_columns(channels: list[str]) -> dict[str, slice]:
    ends = np.cumsum([FIRST_CHANNEL, *(CHANNEL_WIDTHS[name] for name in channels)]).tolist()
    return {name: slice(start, end) for name, start, end in zip(channels, ends, ends[1:], strict=False)}


class Store:
    """Rows hold x and y within their block, so float32 loses nothing however far the cloud extends.

    The grid is tied to the points themselves, so that moving a cloud moves the grid with it.
    """

    def __init__(self, cloud: Cloud, spec: PointSpec, scratch: Path | None, share: Store | None = None):
        """Stores that `share` use the same temporary files, so that a thousand inputs need no more than one."""
        self.name = cloud.name
        self.scale = np.divide(cloud.georeference.metres, spec.voxel)
        self.columns = channel_columns(spec.channels)
        self.present = [name for name in spec.channels if cloud.has(name)]  # the others stay zero
        self.knows_cut_roofs = spec.encoding > 1
        self.width = FIRST_CHANNEL + sum(CHANNEL_WIDTHS[name] for name in spec.channels)
        self.rows: Spill = share.rows if share else Spill((np.float32, self.width), scratch)
        self.numbers: Spill = share.numbers if share else Spill(np.int32, scratch)  # each row's point in the input
        self.origin: np.ndarray | None = None
        self.runs: list[Run] = []
        self.pieces: dict[Key, Spans] = defaultdict(list)
        self.lowest: dict[Key, np.ndarray] = {}
        self.own_blocks: set[Key] = set()
        self.own_rows = 0  # later rows are its halo
        self.brightest = 0.0
        self._added = 0
        self._aside = 0  # voxels to a side of the squares that are set aside for validation

    def add(self, chunk: Chunk, targets: np.ndarray | None = None, labelling: Labelling | None = None) -> None:
        """Add the input's next chunk."""
        xyz = chunk.xyz()
        wanted = gridded = ~chunk.withheld()
        if targets is not None and labelling:
            wanted = wanted & (targets != REMOVED)
            gridded = wanted & ~np.isin(targets, labelling.off_grid)
        if self.origin is None:
            self.origin = _corner(xyz, gridded if gridded.any() else wanted, self.scale)
        table = self.table(chunk)
        if targets is not None:
            table[:, TARGET] = targets
        start = self.rows.size
        order, keys = self._append(xyz, table, wanted, labelling)
        self.numbers.append(order + np.int32(self._added))
        self.runs.append(Run(start, len(order), len(chunk)))
        self.own_blocks.update(keys)
        self.own_rows = self.rows.size
        self._added += len(chunk)

    def add_halo(self, xyz: np.ndarray, table: np.ndarray, brightest: float) -> None:
        """Add an adjacent input's points, after all of this one's."""
        if "colour" in self.columns:
            table[:, self.columns["colour"]] *= colour_range(self.brightest) / colour_range(brightest)
        self._append(xyz, table, np.ones(len(table), bool), None)

    def table(self, chunk: Chunk) -> np.ndarray:
        """The chunk's rows, yet without positions."""
        table = np.zeros((len(chunk), self.width), np.float32)
        table[:, TARGET] = UNLABELLED
        for name in self.present:
            values = chunk.channel(name)
            if name == "returns":
                values = np.stack([values[1] > 1, values[0] < values[1]])
            if name == "colour":
                self.brightest = max(self.brightest, float(values.max(initial=0)))
            table[:, self.columns[name]] = values.T
        return table

    def _append(
        self, xyz: np.ndarray, table: np.ndarray, wanted: np.ndarray, labelling: Labelling | None
    ) -> tuple[np.ndarray, list[Key]]:
        origin = np.zeros(3) if self.origin is None else self.origin
        order, rows, blocks, starts = _sort_into_blocks(xyz, origin, self.scale, table, wanted)
        keys = [(x, y) for x, y in blocks.tolist()]
        if len(self.pieces) + len(set(keys) - self.pieces.keys()) > MAX_BLOCKS:
            raise NewfoundError(
                f"{self.name}: its points are scattered over more than {MAX_BLOCKS:,} squares of {BLOCK} voxels; "
                "check its units, or split it into tiles"
            )
        if labelling and labelling.part != "all" and len(rows):
            xy = np.repeat(blocks * BLOCK, np.diff(starts), axis=0) + rows[:, :2].astype(int)
            if not self._aside:
                gridded = ~np.isin(rows[:, TARGET], labelling.off_grid)
                side = np.ptp(xy[gridded] if gridded.any() else xy, axis=0).max()
                self._aside = int(np.clip(side // 5, 1, BLOCK // 2))
            rows[:, TARGET] = labelling.keep_part(rows[:, TARGET].astype(np.int16), *(xy // self._aside).T)
        first = self.rows.append(rows)
        for key, start, end in zip(keys, starts.tolist(), starts[1:].tolist(), strict=False):
            self.pieces[key].append((first + start, end - start))
            if key not in self.lowest:
                self.lowest[key] = np.full((_CELLS, _CELLS), np.inf, np.float32)
            _note_lowest(rows[start:end], self.lowest[key])
        return order, keys

    def fetch(self, x0: int, y0: int, x1: int, y1: int, first: Collection[Key] = ()) -> tuple[np.ndarray, Spans]:
        """The points in a rectangle of voxels, with x and y from its corner.

        The input's own points in the blocks `first` come first, and their spans of rows are returned too.
        """
        found = [(key, *piece) for key in _blocks_over(x0, y0, x1, y1) for piece in self.pieces.get(key, ())]
        leading = {piece for piece in found if piece[0] in first and piece[1] < self.own_rows}
        pieces = sorted(found, key=lambda piece: piece not in leading)
        table = np.empty((sum(count for _, _, count in pieces), self.width), np.float32)
        size = 0
        for (x, y), start, count in pieces:
            shift = x * BLOCK - x0, y * BLOCK - y0
            size = _take(self.rows.read(start, count), *shift, x1 - x0, y1 - y0, table, size)
        if "colour" in self.columns:
            table[:size, self.columns["colour"]] /= colour_range(self.brightest)
        return table[:size], [(start, count) for _, start, count in pieces[: len(leading)]]

    def terrain(self, blocks: list[Key]) -> tuple[np.ndarray, Key]:
        """The terrain under these blocks, with the block at which its grid starts."""
        first, last = np.min(blocks, axis=0).tolist(), np.max(blocks, axis=0).tolist()
        near = [
            (x, y)
            for x in range(first[0] - TERRAIN_CONTEXT, last[0] + TERRAIN_CONTEXT + 1)
            for y in range(first[1] - TERRAIN_CONTEXT, last[1] + TERRAIN_CONTEXT + 1)
            if (x, y) in self.lowest
        ]
        low, high = np.min(near, axis=0), np.max(near, axis=0)
        lowest = np.full((high - low + 1) * _CELLS, np.inf, np.float32)
        for key in near:
            x, y = (key - low) * _CELLS
            lowest[x : x + _CELLS, y : y + _CELLS] = self.lowest[key]
        return ground.terrain(lowest, GROUND_CELL, self.knows_cut_roofs), (int(low[0]), int(low[1]))

    def area(self) -> float:
        """Of the terrain cells that hold a point, in square voxels."""
        return GROUND_CELL**2 * float(sum(np.isfinite(self.lowest[key]).sum() for key in self.own_blocks))

    def close(self) -> None:
        self.rows.close()
        self.numbers.close()


def group_blocks(blocks: Collection[Key], size: int) -> list[list[Key]]:
    """The blocks of each square tile of `size` by `size`."""
    tiles = defaultdict(list)
    for x, y in sorted(blocks):
        tiles[x // size, y // size].append((x, y))
    return list(tiles.values())


def in_square(table: np.ndarray, size: int) -> np.ndarray:
    return (table[:, X] >= 0) & (table[:, X] < size) & (table[:, Y] >= 0) & (table[:, Y] < size)


def set_heights(table: np.ndarray, x0: int, y0: int, terrain: tuple[np.ndarray, Key]) -> None:
    """Fill in HEIGHT for rows whose x and y are measured from (x0, y0)."""
    grid, (block_x, block_y) = terrain
    x = (table[:, X] + (x0 - block_x * BLOCK)) / GROUND_CELL
    y = (table[:, Y] + (y0 - block_y * BLOCK)) / GROUND_CELL
    table[:, HEIGHT] = table[:, Z] - ground.sample(grid, x, y)


def _blocks_over(x0: int, y0: int, x1: int, y1: int) -> Iterator[Key]:
    for x in range(x0 // BLOCK, (x1 - 1) // BLOCK + 1):
        for y in range(y0 // BLOCK, (y1 - 1) // BLOCK + 1):
            yield x, y


def _corner(xyz: np.ndarray, wanted: np.ndarray, scale: np.ndarray) -> np.ndarray | None:
    """Just under the lowest coordinates, strays aside. The odd margin keeps points off the voxels' edges."""
    wanted = wanted & np.isfinite(xyz).all(axis=0)
    if not wanted.any():
        return None
    corner = []
    for values, unit in zip(xyz if wanted.all() else xyz[:, wanted], scale, strict=True):
        low, high = np.percentile(values[:: len(values) // 20_000 + 1], (5, 95), method="nearest")
        corner.append(values.min(where=values >= low - (high - low), initial=low) - 0.0137 / unit)
    return np.array(corner)


@kernel
def _sort_into_blocks(
    xyz: np.ndarray, origin: np.ndarray, scale: np.ndarray, table: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's point, the rows, the blocks, and where each block's rows start."""
    count = len(table)
    slots = {(0, 0): 0}
    slots.clear()
    slot_of = np.full(count, -1, np.int32)
    sizes = np.zeros(count + 1, np.int64)
    last, slot = (0, 0), -1
    for i in range(count):
        x, y = (xyz[0, i] - origin[0]) * scale[0], (xyz[1, i] - origin[1]) * scale[1]
        z = (xyz[2, i] - origin[2]) * scale[2]
        if wanted[i] and abs(x) < _FARTHEST and abs(y) < _FARTHEST and abs(z) < _FARTHEST:
            key = int(np.floor(x / BLOCK)), int(np.floor(y / BLOCK))
            if slot < 0 or key != last:
                last, slot = key, slots.setdefault(key, len(slots))
            table[i, X], table[i, Y] = (min(x - key[0] * BLOCK, BLOCK - 1e-3), min(y - key[1] * BLOCK, BLOCK - 1e-3))
            table[i, Z] = z
            slot_of[i] = slot
            sizes[slot + 1] += 1
    starts = np.cumsum(sizes[: len(slots) + 1])
    blocks = np.empty((len(slots), 2), np.int64)
    for key, slot in slots.items():
        blocks[slot, 0], blocks[slot, 1] = key
    ends = starts.copy()
    order = np.empty(starts[-1], np.int32)
    rows = np.empty((starts[-1], table.shape[1]), np.float32)
    for i in range(count):
        if slot_of[i] >= 0:
            row = ends[slot_of[i]]
            ends[slot_of[i]] += 1
            order[row] = i
            for column in range(table.shape[1]):
                rows[row, column] = table[i, column]
    return order, rows, blocks, starts


@kernel
def _note_lowest(rows: np.ndarray, lowest: np.ndarray) -> None:
    for k in range(len(rows)):
        i, j = int(rows[k, X]) // GROUND_CELL, int(rows[k, Y]) // GROUND_CELL
        lowest[i, j] = min(lowest[i, j], rows[k, Z])


@kernel
def _take(rows: np.ndarray, shift_x: int, shift_y: int, width: int, depth: int, table: np.ndarray, size: int) -> int:
    for k in range(len(rows)):
        if 0 <= int(rows[k, X]) + shift_x < width and 0 <= int(rows[k, Y]) + shift_y < depth:
            for column in range(rows.shape[1]):
                table[size, column] = rows[k, column]
            table[size, X] += shift_x
            table[size, Y] += shift_y
            size += 1
    return size
