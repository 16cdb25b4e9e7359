"""A raster's labels, from codes, colour masks or shapes, on the raster's own grid."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from newfound.core.classes import IGNORED, REMOVED, UNLABELLED, Labelling
from newfound.core.errors import NewfoundError
from newfound.core.isolation import Isolated
from newfound.core.source import VECTOR_SUFFIXES, Source
from newfound.rasters.opening import reader_allowance
from newfound.rasters.raster import Grid, Raster, Shape, Window, nearest

Reader = Callable[[Window, Shape], np.ndarray]
# What one label file can say of a pixel that has no class in it. Of several files, the highest word holds.
OUTSIDE, EMPTY, UNMATCHED = range(IGNORED - 3, IGNORED)
_ASIDE_BLOCK = 128  # pixels to a side of the blocks that are set aside for validation


class Labels:
    def __init__(self, source: Source, raster: Raster, labelling: Labelling, stack: ExitStack) -> None:
        self.source, self.grid, self.labelling = source, raster.grid, labelling
        self._lock = threading.Lock()
        self._files: Isolated | None = None
        given = source.labels
        if isinstance(given, np.ndarray):
            if given.shape != raster.shape:
                raise NewfoundError(f"{source}: is {raster.shape} but its labels are {given.shape}; make them equal")
        elif given:
            paths = [item.path for item in given]
            files = Isolated(
                paths[0], "labels", _LabelFiles, source, self.grid, labelling, size=reader_allowance(paths)
            )
            self._files = stack.enter_context(closing(files))
        elif not source.has_no_objects:
            raise NewfoundError(f'{source}: has no labels; add `labels = "..."` to its entry in the dataset file')

    @property
    def unmatched(self) -> Counter[str]:
        """The pixels that were read so far of each value that is no class's."""
        return self._files.call("unmatched") if self._files else Counter()

    def read(self, window: Window, shape: Shape | None = None) -> np.ndarray:
        shape = shape or (window.height, window.width)
        targets = self._as_drawn(window, shape)
        spans = zip(window.ranges, shape, strict=True)
        rows, columns = np.ix_(*(np.linspace(low, high, size, endpoint=False) for (low, high), size in spans))
        if boxes := self.source.labelled_inside or self.source.labelled_outside:
            x, y = self.grid.transform @ (columns + 0.5, rows + 0.5)
            inside = np.any(
                [(x > west) & (y > south) & (x < east) & (y < north) for west, south, east, north in boxes], 0
            )
            targets[(inside != bool(self.source.labelled_inside)) & (targets != REMOVED)] = UNLABELLED
        block = max(1, min(_ASIDE_BLOCK, max(self.grid.shape) // 5))
        return self.labelling.keep_part(targets, columns.astype(np.int32) // block, rows.astype(np.int32) // block)

    def _as_drawn(self, window: Window, shape: Shape) -> np.ndarray:
        labelling, background = self.labelling, self.source.background
        if isinstance(self.source.labels, np.ndarray):
            return labelling.from_codes(self.source.labels[nearest(window, shape)])
        targets = np.full(shape, EMPTY, np.int16)
        if self._files:
            with self._lock:
                targets = self._files.call("read", window, shape, size=shape[0] * shape[1])
        empty = labelling.target_of(background) if background else labelling.unlisted
        for word, target in ((OUTSIDE, UNLABELLED), (EMPTY, empty), (UNMATCHED, labelling.unlisted)):
            targets[targets == word] = target
        return targets


class _LabelFiles:
    """Lives in a reader process. Where files disagree, masks come before shapes, and earlier masks before later."""

    def __init__(self, source: Source, grid: Grid, labelling: Labelling) -> None:
        assert isinstance(source.labels, tuple)
        labelling, self._unmatched = replace(labelling, unlisted=UNMATCHED), Counter[str]()
        vectors = [item for item in source.labels if item.path.suffix.lower() in VECTOR_SUFFIXES]
        self.readers: list[Reader] = []
        with ExitStack() as stack:
            for item in (item for item in source.labels if item not in vectors):
                from newfound.rasters.masks import Mask

                self.readers.append(Mask(item, grid, labelling, self._unmatched, stack))
            if vectors:
                from newfound.rasters.polygons import Polygons

                self.readers.append(Polygons(vectors, grid, labelling, self._unmatched))
            self.close = stack.pop_all().close

    def read(self, window: Window, shape: Shape) -> np.ndarray:
        targets = self.readers[0](window, shape)
        for reader in self.readers[1:]:
            targets = np.where(targets <= UNMATCHED, np.maximum(targets, reader(window, shape)), targets)
        return targets

    def unmatched(self) -> Counter[str]:
        return self._unmatched


@contextmanager
def open_labels(source: Source, raster: Raster, labelling: Labelling) -> Iterator[Labels]:
    with ExitStack() as stack:
        yield Labels(source, raster, labelling, stack)
