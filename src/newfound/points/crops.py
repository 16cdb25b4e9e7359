"""Training crops of point clouds, and their augmentation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from newfound.core.classes import OTHER, Labelling
from newfound.core.console import progress
from newfound.core.counts import tally
from newfound.core.crops import Crops, Places
from newfound.core.graph import components, pick_objects
from newfound.core.source import Source
from newfound.points import paper_crops
from newfound.points.defaults import DEFAULTS
from newfound.points.formats import open_cloud
from newfound.points.outliers import add_objects
from newfound.points.scene import COARSEST, PointScene
from newfound.points.spec import BLOCK, PointSpec, labelled_chunks
from newfound.points.store import HEIGHT, TARGET, Store, X, Y, Z, channel_columns, group_blocks, set_heights
from newfound.points.voxels import build_level

_GAP = 4 * COARSEST
_PATCH = 16  # voxels to a side of the squares by which crops are placed
_POINTS_PER_CROP_COLUMN = 24  # more add time, and no voxels


class PointCrops(Crops):
    size = DEFAULTS.crop

    def __init__(self, sources: Sequence[Source], labelling: Labelling, spec: PointSpec, scratch: Path | None) -> None:
        self.spec = spec
        self.counts, self.unmatched = {}, Counter()
        self.stores: list[Store] = []
        places = defaultdict(list)
        with progress("Preparing", len(sources)) as advance:
            for source in sources:
                cloud = open_cloud(source)
                store = Store(cloud, spec, scratch, share=self.stores[0] if self.stores else None)
                self.stores.append(store)
                for chunk, targets in labelled_chunks(cloud, source, labelling, self.unmatched):
                    store.add(chunk, targets, labelling)
                for target, place in self._index(store, len(self.stores) - 1):
                    places[target].append(place)
                advance(1)
        self.places = Places({target: np.concatenate(found) for target, found in places.items()})
        self.area = sum(store.area() for store in self.stores)

    def _index(self, store: Store, number: int) -> list[tuple[int, np.ndarray]]:
        """Work out every point's height once, and list the patches that hold each target."""
        found = []
        for blocks in group_blocks(store.own_blocks, self.spec.tile // BLOCK):
            terrain = store.terrain(blocks)
            for x, y in blocks:
                labelled = []
                for start, count in store.pieces[x, y]:
                    rows = store.rows.read(start, count)
                    set_heights(rows, x * BLOCK, y * BLOCK, terrain)
                    store.rows.write(start, rows)
                    labelled.append(rows[:, [X, Y, TARGET]].astype(np.int32))
                u, v, targets = np.concatenate(labelled).T
                tally(targets, self.counts)
                side = BLOCK // _PATCH
                for target in np.unique(targets).tolist():
                    counts = np.bincount((u // _PATCH * side + v // _PATCH)[targets == target])
                    (patch,) = np.nonzero(counts)
                    corner = x * BLOCK + patch // side * _PATCH, y * BLOCK + patch % side * _PATCH
                    found.append((target, np.column_stack([np.full(len(patch), number), *corner, counts[patch]])))
        return found

    def batch(
        self, rng: np.random.Generator, targets: Sequence[int], size: int, augment: bool, rescale: bool
    ) -> PointScene:
        starts, tables = [0], []
        for target in targets:
            table = self._paper_crop(rng, augment) if self.spec.preparation else self._crop(rng, target, size, augment)
            side = int(table[:, :2].max()) + 1 if self.spec.preparation else size
            if rescale:
                table = _rescale_objects(table, rng, side)
            table[:, X] += starts[-1] + _GAP // 2
            tables.append(table)
            starts.append(starts[-1] + -(-side // COARSEST) * COARSEST + _GAP)
        return PointScene(np.concatenate(tables), self.spec, starts[:-1])

    def outliers(self, rng: np.random.Generator) -> PointScene:
        table = self._crop(rng, int(rng.choice(list(self.places.squares))), self.size, augment=True)
        table = add_objects(table, rng, self.size, self.spec.channels)
        return PointScene(table[_inside(table, self.size)], self.spec)

    def _paper_crop(self, rng: np.random.Generator, augment: bool) -> np.ndarray:
        """From any scene, whatever its classes."""
        how, stores = paper_crops.PREPARATIONS[str(self.spec.preparation)], [s for s in self.stores if s.own_blocks]
        store, reach = stores[rng.integers(len(stores))], self.spec.tile
        x, y = (BLOCK * place for place in sorted(store.own_blocks)[rng.integers(len(store.own_blocks))])
        table, _ = store.fetch(x - reach, y - reach, x + reach, y + reach)
        if augment:
            table = paper_crops.augment(table, how, self.spec.voxel, self.spec.channels, rng)
        table = paper_crops.thin_and_crop(table, how, rng)
        table[:, :2] -= table[:, :2].min(axis=0)
        return table

    def _crop(self, rng: np.random.Generator, target: int, size: int, augment: bool) -> np.ndarray:
        number, x, y = self.places.draw(target, rng)
        zoom = float(np.exp(rng.uniform(-0.25, 0.25))) if augment else 1.0
        reach = int(size / zoom * (0.71 if augment else 0.5)) + 1
        x, y = (corner + int(rng.integers(4, _PATCH - 4)) for corner in (x, y))
        table, _ = self.stores[number].fetch(x - reach, y - reach, x + reach, y + reach)
        share = min(1.0, _POINTS_PER_CROP_COLUMN * (2 * reach) ** 2 / len(table))
        if augment and rng.random() < 0.5:  # a sparser survey
            share *= rng.uniform(0.3, 1)
        if share < 1 and len(table) > 1000:
            table = table[rng.random(len(table), np.float32) < share]
        table[:, :2] -= reach
        if augment:
            _augment(table, rng, zoom, self.spec.channels)
        table[:, :2] += size / 2
        inside = _inside(table, size)
        return table[inside] if inside.any() else self._crop(rng, target, size, augment=False)

    def close(self) -> None:
        for store in self.stores:
            store.close()


def _inside(table: np.ndarray, size: int) -> np.ndarray:
    return (table[:, X] >= 0) & (table[:, X] < size) & (table[:, Y] >= 0) & (table[:, Y] < size)


def _augment(table: np.ndarray, rng: np.random.Generator, zoom: float, channels: list[str]) -> None:
    """Another heading, slope and sensor. Heights above the terrain stay, since classes are often defined by them."""
    angle, mirror = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    cos, sin = float(np.cos(angle)) * zoom, float(np.sin(angle)) * zoom
    x, y = table[:, X] * int(mirror), table[:, Y].copy()
    table[:, X], table[:, Y] = cos * x - sin * y, sin * x + cos * y
    noise = rng.standard_normal(len(table), np.float32) * float(rng.uniform(0, 0.06) * (rng.random() < 0.5))
    table[:, Z] += x * float(rng.normal(0, 0.06)) + noise
    table[:, HEIGHT] += noise + float(rng.normal(0, 0.1))
    for name, columns in channel_columns(channels).items():
        values = table[:, columns]
        if name == "intensity":
            values[:] = np.sign(values) * np.abs(values) ** float(rng.uniform(0.1, 1.3))
        elif name == "returns" and rng.random() < 0.3:  # a sensor that tells fewer echoes apart
            values *= (rng.random((len(table), 1), np.float32) < rng.uniform(0.3, 1)).astype(np.float32)
        elif name == "normals":
            along, across = values[:, 0] * int(mirror) / zoom, values[:, 1] / zoom
            values[:, 0], values[:, 1] = cos * along - sin * across, sin * along + cos * across
        elif name == "colour":
            values *= np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, 3)).astype(np.float32)


def _rescale_objects(table: np.ndarray, rng: np.random.Generator, size: int) -> np.ndarray:
    """REAL's synthesis, with connected pieces of one class standing in for instances."""
    level = build_level(table, 1.0, 1.0)
    labels = table[level.members[level.starts[:-1]], TARGET]
    pieces = components(level.near, labels[level.near] == labels[:, None])[level.parent]
    changed = table.copy()
    for members, factor in pick_objects(pieces, table[:, TARGET], rng):
        part = changed[members]
        centre = part[:, :3].mean(axis=0)
        moved = centre + (part[:, :3] - centre) * factor
        part[:, HEIGHT] += moved[:, Z] - part[:, Z]
        part[:, :3], part[:, TARGET] = moved, OTHER
        changed[members] = part
    return changed[_inside(changed, size)]
