"""A spot in a training crop at which a thing is generated, and the ways in which a scanner would see that thing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from newfound.points.spec import PointSpec
from newfound.points.store import HEIGHT, TARGET, X, Y, Z, channel_columns, in_square

_GROUND_VOXELS = 0.6  # a point under this height is taken for ground, on which a thing can stand
# Scanners that give 300 points/m² stand on the ground, and see walls as well as tops. Aircraft see a sixth of that.
_TERRESTRIAL_DENSITY, _AERIAL_WALLS = 300, 0.17
_MOST_POINTS = 12_000  # of one part of a thing; more fill no further voxels


@dataclass
class Block:
    """An upright solid. Lengths are in metres, along and across the site."""

    half: tuple[float, float]
    eaves: float
    rise: float = 0.0  # of the top's middle over the eaves
    top: str = "gable"  # or "hip", "shed" or "dome"
    centre: tuple[float, float] = (0.0, 0.0)
    is_round: bool = False

    def height(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        """Of its top, and 0 outside it."""
        u, v = (along - self.centre[0]) / self.half[0], (across - self.centre[1]) / self.half[1]
        outwards = np.hypot(u, v) if self.is_round else np.maximum(np.abs(u), np.abs(v))
        if self.top == "dome":
            fall = outwards**2
        else:
            fall = outwards if self.top == "hip" else np.abs(v) if self.top == "gable" else (v + 1) / 2
        return np.where(outwards < 1, self.eaves + self.rise * (1 - fall), 0)

    def outline(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(2, count) random places on its outline, from its centre."""
        if self.is_round:
            angle = rng.uniform(0, 2 * np.pi, count)
            return np.stack([np.cos(angle) * self.half[0], np.sin(angle) * self.half[1]])
        free, side = rng.uniform(-1, 1, count), rng.choice([-1.0, 1.0], count)
        is_long_side = rng.random(count) < self.half[0] / sum(self.half)
        return np.where(is_long_side, [free, side], [side, free]) * np.array(self.half)[:, None]


class Site:
    """Tops are made by moving real points up, so that they keep the survey's scan pattern, and differ in shape alone.

    `along` and `across` hold each point's place in metres, from a random point of the ground at a random heading.
    """

    def __init__(self, table: np.ndarray, spec: PointSpec, density: float, label: int, rng: np.random.Generator):
        """`density` is the crop's, in points per square metre."""
        self.table, self.voxel, self.density, self.label, self.rng = table, spec.voxel, density, label, rng
        self.columns = channel_columns(spec.channels)
        candidates = table[rng.integers(len(table), size=20)]
        self.anchor = candidates[np.argmax(np.abs(candidates[:, HEIGHT]) < _GROUND_VOXELS)].copy()
        self.level = float(self.anchor[Z] - self.anchor[HEIGHT])  # of the terrain, in voxels
        heading = rng.uniform(0, 2 * np.pi)
        self.turn = np.array([[np.cos(heading), np.sin(heading)], [-np.sin(heading), np.cos(heading)]], np.float32)
        self.along, self.across = self.turn @ (table[:, :2] - self.anchor[:2]).T * self.voxel
        self.walls = float(np.clip(spec.density / _TERRESTRIAL_DENSITY, _AERIAL_WALLS, 1) * 1.5 * rng.random())
        self.noise = self.spread(0.01, 0.18)  # voxels
        self.gain, self.speckle = self.spread(0.3, 2.5), rng.uniform(0, 0.8)  # of its intensity
        # Colour that was taken from an orthophoto often shows the ground, and not what stands on it.
        self.colour = rng.uniform(0.1, 0.9) * rng.uniform(0.7, 1.1, 3) if rng.random() < 0.6 else None
        self.kept = np.ones(len(table), bool)
        self.added: list[np.ndarray] = []

    def spread(self, least: float, most: float) -> float:
        """A random size, each doubling as likely as the next."""
        return float(np.exp(self.rng.uniform(np.log(least), np.log(most))))

    def finished(self, size: int) -> np.ndarray:
        """The crop's points, which lie in a square of this size."""
        added = [rows[in_square(rows, size)] for rows in self.added]
        return np.concatenate([self.table if self.kept.all() else self.table[self.kept], *added])

    def near(self, half_along: float, half_across: float) -> np.ndarray:
        return np.flatnonzero((np.abs(self.along) < half_along) & (np.abs(self.across) < half_across))

    def move(self, index: np.ndarray, heights: np.ndarray, echoes: float = 0.0) -> None:
        """Put these points on the thing, `heights` metres up. The share `echoes` of them have a later return."""
        rows = self.table[index]
        terrain = rows[:, Z] - rows[:, HEIGHT]
        self._dress(rows, heights, echoes)
        rows[:, HEIGHT] = np.maximum(rows[:, Z] - terrain, 0)
        self.table[index] = rows

    def add(self, along: np.ndarray, across: np.ndarray, heights: np.ndarray, echoes: float = 0.0) -> None:
        rows = self.table[self.rng.integers(len(self.table), size=len(along))]
        rows[:, [X, Y]] = self.anchor[:2] + np.stack([along, across], 1) @ self.turn / self.voxel
        if "colour" in self.columns:
            rows[:, self.columns["colour"]] = self.anchor[self.columns["colour"]]
        self._dress(rows, heights, echoes)
        rows[:, HEIGHT] = rows[:, Z] - self.level
        self.added.append(rows)

    def _dress(self, rows: np.ndarray, heights: np.ndarray, echoes: float) -> None:
        rng, count = self.rng, len(rows)
        rows[:, Z], rows[:, TARGET] = self.level + heights / self.voxel + rng.normal(0, self.noise, count), self.label
        for name, columns in self.columns.items():
            if name == "returns":
                has_later = rng.random(count) < echoes
                rows[:, columns] = np.column_stack([has_later | (rng.random(count) < echoes / 2), has_later])
            elif name == "intensity":
                rows[:, columns] *= self.gain * rng.lognormal(0, self.speckle, (count, 1))
            elif name == "colour" and self.colour is not None:
                texture = rows[:, columns] - self.anchor[columns]
                rows[:, columns] = np.abs(self.colour + texture * rng.uniform(0, 0.6))

    def count(self, area: float) -> int:
        """How many points fall on this many square metres."""
        return min(int(self.rng.poisson(area * self.density)), _MOST_POINTS)

    def solid(self, blocks: Sequence[Block], clears: bool = False, lost: float = 0.0, ragged: float = 0.0) -> None:
        """If it `clears`, nothing is left above it. The share `lost` of its points give no echo, as on glass.

        Its walls are `ragged` by so many metres, as balconies and windows make them.
        """

        def top(along: np.ndarray, across: np.ndarray) -> np.ndarray:
            return np.max([block.height(along, across) for block in blocks], axis=0)

        rng = self.rng
        index = self.near(*(max(abs(block.centre[k]) + block.half[k] for block in blocks) for k in (0, 1)))
        tops = top(self.along[index], self.across[index])
        covered = (tops > 0) & (clears | (self.table[index, Z] < self.level + tops / self.voxel))
        is_inside = rng.random(len(tops)) < lost * rng.random()  # some pulses pass the glass, and echo further down
        tops = np.where(is_inside, tops * rng.uniform(0.3, 1, len(tops)), tops)
        self.move(index[covered], tops[covered], echoes=rng.uniform(0, 0.1 + lost))
        self.kept[index[covered]] = rng.random(covered.sum()) >= lost

        echoes = rng.uniform(0, 0.8) * (self.walls < 1.5 * _AERIAL_WALLS)
        for block in blocks:
            outline = block.outline(self.count(4 * sum(block.half) * block.eaves * self.walls * (1 - lost)), rng)
            centre = np.array(block.centre)[:, None]
            heights = block.height(*(centre + 0.98 * outline)) * rng.random(outline.shape[1])
            in_view = heights > top(*(centre + 1.02 * outline))
            in_view &= (outline[1] > 0) | (rng.random(len(heights)) < rng.random())  # one side faces the scanner
            places = (centre + outline + rng.normal(0, ragged + self.noise * self.voxel, outline.shape))[:, in_view]
            self.add(places[0], places[1], heights[in_view], echoes)

    def bars(self, starts: np.ndarray, ends: np.ndarray, width: float, sag: float = 0.0) -> None:
        """Straight or hanging bars between (N, 3) places. Even a thin one echoes, if the beam touches it."""
        rng, lengths = self.rng, np.linalg.norm(ends - starts, axis=1)
        count = self.count(lengths.sum() * max(width, self.voxel * rng.uniform(0.05, 0.5)))
        bar, share = rng.choice(len(lengths), count, p=lengths / lengths.sum()), rng.random((count, 1))
        places = starts[bar] + share * (ends - starts)[bar] + rng.uniform(-width / 2, width / 2, (count, 3))
        heights = places[:, 2] - sag * 4 * share[:, 0] * (1 - share[:, 0])
        self.add(places[:, 0], places[:, 1], np.abs(heights), echoes=rng.uniform(0.3, 1))
