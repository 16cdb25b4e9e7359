"""Training crops of point clouds."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from newfound.core.classes import OTHER, Labelling
from newfound.core.console import progress
from newfound.core.counts import tally
from newfound.core.crops import UNCHANGED, Changes, Crops, Places
from newfound.core.graph import components, pick_objects
from newfound.core.source import Source
from newfound.points import augmentation, paper_crops
from newfound.points.defaults import DEFAULTS
from newfound.points.formats import open_cloud
from newfound.points.generated.familiar import labels_of_families
from newfound.points.generated.placing import add_things, draw_families
from newfound.points.scene import COARSEST, PointScene
from newfound.points.spec import BLOCK, PointSpec, labelled_chunks
from newfound.points.store import HEIGHT, TARGET, Store, X, Y, Z, group_blocks, in_square, set_heights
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
        self._leader, self._generated, self._lock = self, dict[str, int](), threading.Lock()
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

    def batch(self, rng: np.random.Generator, targets: Sequence[int], size: int, changes: Changes) -> PointScene:
        starts, tables = [0], []
        for target in targets:
            if self.spec.preparation:
                table = self._paper_crop(rng, changes.augment)
                side = int(table[:, :2].max()) + 1
            else:
                table, side = self._changed_crop(rng, target, size, changes), size
            if changes.rescale:
                table = _rescale_objects(table, rng, side)
            table[:, X] += starts[-1] + _GAP // 2
            tables.append(table)
            starts.append(starts[-1] + -(-side // COARSEST) * COARSEST + _GAP)
        return PointScene(np.concatenate(tables), self.spec, starts[:-1])

    def outliers(self, rng: np.random.Generator) -> PointScene:
        target = int(rng.choice(list(self.places.squares)))
        return PointScene(self._changed_crop(rng, target, self.size, Changes(generated=1, inliers=False)), self.spec)

    def _changed_crop(self, rng: np.random.Generator, target: int, size: int, changes: Changes) -> np.ndarray:
        table = self._crop(rng, target, size, changes)
        if changes.generated and rng.random() < changes.generated:
            labels = {name: own for name, own in self._leader.generated().items() if changes.inliers or own == OTHER}
            table = add_things(table, draw_families(list(labels), rng), labels, self.spec, size, rng)
        if changes.augment:
            augmentation.vary_sensor(table, rng, changes.variety, self.spec.channels)
        return table

    def generate_like(self, other: Crops) -> None:
        assert isinstance(other, PointCrops)
        self._leader = other

    def generated(self) -> dict[str, int]:
        """The families of things to generate, with the label that each is taught as."""
        with self._lock:  # batches are drawn in threads
            self._generated = self._generated or labels_of_families(self._plain_crops(), self.spec, self.size)
        return self._generated

    def _plain_crops(self) -> Iterator[np.ndarray]:
        """Round each class in turn, without end."""
        rng = np.random.default_rng(0)
        for target in cycle(sorted(target for target in self.counts if target >= 0)):
            yield self._crop(rng, target, self.size, UNCHANGED)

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

    def _crop(self, rng: np.random.Generator, target: int, size: int, changes: Changes) -> np.ndarray:
        augment = changes.augment
        number, x, y = self.places.draw(target, rng)
        zoom = float(np.exp(rng.uniform(-0.25, 0.25))) if augment else 1.0
        reach = int(size / zoom * (0.71 if augment else 0.5)) + 1
        x, y = (corner + int(rng.integers(4, _PATCH - 4)) for corner in (x, y))
        table, _ = self.stores[number].fetch(x - reach, y - reach, x + reach, y + reach)
        share = min(1.0, _POINTS_PER_CROP_COLUMN * (2 * reach) ** 2 / len(table))
        if augment:
            share *= augmentation.kept_share(self.spec.density * self.spec.voxel**2, rng, changes.variety)
        if share < 1 and len(table) > 1000:
            table = table[rng.random(len(table), np.float32) < share]
        table[:, :2] -= reach
        if augment:
            augmentation.vary_site(table, rng, changes.variety, zoom, self.spec)
        table[:, :2] += size / 2
        inside = in_square(table, size)
        return table[inside] if inside.any() else self._crop(rng, target, size, UNCHANGED)

    def close(self) -> None:
        for store in self.stores:
            store.close()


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
    return changed[in_square(changed, size)]
