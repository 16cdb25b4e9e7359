"""Prediction in three passes: sort the points into blocks, label tile by tile, and restore the input's order."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from newfound.core.classes import NODATA
from newfound.core.command import warn
from newfound.core.compute import in_threads, one_ahead, release_memory
from newfound.core.kind import Job
from newfound.core.results import Placement, ResultChunk
from newfound.core.spill import Spill
from newfound.points import halos
from newfound.points.formats import open_cloud
from newfound.points.formats.base import Chunk, Cloud
from newfound.points.halos import HALO
from newfound.points.scene import PointScene
from newfound.points.spec import BLOCK, GROUND_CELL, PointSpec, labelled_chunks
from newfound.points.store import HEIGHT, TARGET, Key, Store, group_blocks, set_heights

_RESULT = np.dtype([("score", "<f4"), ("target", "<i2"), ("closest", "u1")], align=True)
_MOST_TILE_POINTS = 600_000
_TILES_BETWEEN_RELEASES = 4
# Beyond these factors, a density is named. Training thins its crops to a sixteenth, and with encoding 1 to a third.
_SPARSER, _DENSER = {1: 5, 2: 20}, 50


def predict_cloud(job: Job, spec: PointSpec) -> Iterator[ResultChunk]:
    cloud = open_cloud(job.source)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(cloud, spec, job.scratch)))
        results = stack.enter_context(closing(Spill(_RESULT, job.scratch)))
        records = None  # decompressing LAZ twice would cost more than parking its records
        if cloud.record_type is not None:
            records = stack.enter_context(closing(Spill(cloud.record_type, job.scratch)))
        for chunk, targets in stack.enter_context(closing(one_ahead(_read(cloud, job, records)))):
            store.add(chunk, targets, job.labelling)
            job.advance(0.2 * len(chunk) / cloud.count)
        _check_density(store, spec)
        halos.add_halos(store, cloud, job.halos)
        label = partial(_label_tile, job, store, spec, results)
        for number, done in enumerate(in_threads(label, _tiles(store, store.own_blocks, spec.tile // BLOCK)), 1):
            if number % _TILES_BETWEEN_RELEASES == 0:
                release_memory()
            job.advance(0.6 * done / cloud.count)
        for block in stack.enter_context(closing(one_ahead(_in_order(cloud, job, store, records, results)))):
            yield block
            job.advance(0.2 * len(block.score) / cloud.count)


def _read(cloud: Cloud, job: Job, records: Spill | None) -> Iterator[tuple[Chunk, np.ndarray | None]]:
    unlabelled = ((chunk, None) for chunk in cloud.chunks())
    for chunk, targets in labelled_chunks(cloud, job.source, job.labelling) if job.labelling else unlabelled:
        if records and chunk.raw is not None:
            records.append(chunk.raw)
        yield chunk, targets


def _in_order(cloud: Cloud, job: Job, store: Store, records: Spill | None, results: Spill) -> Iterator[ResultChunk]:
    first = 0
    for run, chunk in zip(store.runs, _chunks_again(cloud, store, records), strict=True):
        ordered = np.zeros(run.length, _RESULT)
        ordered["closest"] = NODATA
        places = store.numbers.read(run.start, run.kept) - first
        ordered.view(np.int64)[places] = results.read(run.start, run.kept).view(np.int64)  # faster than by fields
        first += run.length
        targets = ordered["target"] if job.labelling else None
        yield ResultChunk(ordered["closest"], ordered["score"], targets, partial(_positions, chunk), chunk)


def _positions(chunk: Chunk, index: np.ndarray) -> np.ndarray:
    return chunk.xyz()[:, index].T


def _chunks_again(cloud: Cloud, store: Store, records: Spill | None) -> Iterator[Chunk]:
    if records is None:
        yield from cloud.chunks()
        return
    start = 0
    for run in store.runs:
        yield cloud.chunk(records.read(start, run.length))
        start += run.length


def _check_density(store: Store, spec: PointSpec) -> None:
    density = store.own_rows / max(store.area(), 1) / spec.voxel**2
    if store.own_rows and not spec.density / _SPARSER[spec.encoding] <= density <= spec.density * _DENSER:
        about = "about" if store.own_rows * GROUND_CELL**2 > 2 * store.area() else "under"  # few share a cell
        warn(
            f"{store.name}: has {about} {density:.2g} points/m² and the model learned from {spec.density:.3g}, "
            "so its classes and unknowns are unreliable; check its unit (--crs feet, or --crs force:feet if it "
            "states a wrong one), or train on data like it"
        )


def _tiles(store: Store, blocks: Collection[Key], size: int) -> Iterator[list[Key]]:
    """The blocks of each tile. A tile too full for memory is quartered."""
    for tile in group_blocks(blocks, size):
        if size > 1 and sum(count for key in tile for _, count in store.pieces[key]) > _MOST_TILE_POINTS:
            yield from _tiles(store, tile, size // 2)
        else:
            yield tile


def _label_tile(job: Job, store: Store, spec: PointSpec, results: Spill, blocks: list[Key]) -> int:
    x0, y0 = (np.min(blocks, axis=0) * BLOCK - HALO).tolist()
    x1, y1 = (np.max(blocks, axis=0) * BLOCK + BLOCK + HALO).tolist()
    table, spans = store.fetch(x0, y0, x1, y1, blocks)
    set_heights(table, x0, y0, store.terrain(blocks))
    scene = PointScene(table, spec)
    own = sum(count for _, count in spans)
    voxel_of = scene.voxel_of[:own]

    def members(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.concatenate([store.numbers.read(start, count) for start, count in spans])
        return numbers[chosen[voxel_of]], voxel_of[chosen[voxel_of]]

    def xyz() -> np.ndarray:
        return (scene.positions + np.array([x0, y0, 0.0])) / store.scale + store.origin

    answered = np.zeros(len(scene), bool)
    answered[voxel_of] = True
    result = job.infer(scene, Placement(answered, xyz, members, partial(_appearance, scene)))
    found = np.empty(own, _RESULT)
    found["score"] = result.score[voxel_of]
    found["closest"] = result.closest.astype(np.uint8)[voxel_of]
    found["target"] = table[:own, TARGET]
    done = 0
    for start, count in spans:
        results.write(start, found[done : done + count])
        done += count
    return own


def _appearance(scene: PointScene) -> np.ndarray:
    """The cloud's colour if the model reads it, and otherwise a ramp over height above the terrain."""
    if "colour" in scene.columns:
        return (scene.table[:, scene.columns["colour"]].clip(0, 1) * 255).astype(np.uint8)
    stops = np.array([[92, 96, 104], [86, 140, 150], [150, 196, 140], [250, 240, 190]])
    ramp = [np.interp(scene.table[:, HEIGHT], (0, 4, 16, 48), stop) for stop in stops.T]
    return np.stack(ramp, axis=1).astype(np.uint8)
