"""A raster's labels, from codes, colour masks or polygons, on the raster's own grid."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from newfound.core.classes import REMOVED, UNLABELLED, Labelling
from newfound.core.errors import NewfoundError
from newfound.core.source import VECTOR_SUFFIXES, Source
from newfound.rasters.raster import Raster, Window, nearest

Shape = tuple[int, int]
Reader = Callable[[Window, Shape], np.ndarray]
_ASIDE_BLOCK = 128  # pixels to a side of the blocks that are set aside for validation


class Labels:
    def __init__(self, source: Source, raster: Raster, labelling: Labelling, stack: ExitStack) -> None:
        self.source, self.raster = source, raster
        self.labelling = labelling
        self.unmatched: Counter[int] = Counter()  # pixels of each mask colour that is no class's
        self._lock = threading.Lock()
        given = source.labels
        self.readers: list[Reader]
        if isinstance(given, np.ndarray):
            if given.shape != raster.shape:
                raise NewfoundError(f"{source}: is {raster.shape} but its labels are {given.shape}; make them equal")
            self.readers = [lambda window, shape: labelling.from_codes(given[nearest(window, shape)])]
        elif not given:
            raise NewfoundError(f'{source}: has no labels; add `labels = "..."` to its entry in the dataset file')
        else:
            self.readers = [self._open(path, stack) for path in given]

    def read(self, window: Window, shape: Shape | None = None) -> np.ndarray:
        shape = shape or (window.height, window.width)
        with self._lock:
            targets = self.readers[0](window, shape)
            for reader in self.readers[1:]:
                vacant = (targets == UNLABELLED) | (targets == self.labelling.unlisted)
                more = reader(window, shape)
                targets = np.where(vacant & (more != UNLABELLED), more, targets)
        rows, columns = np.ix_(
            *(
                np.linspace(low, high, size, endpoint=False)
                for (low, high), size in zip(window.ranges, shape, strict=True)
            )
        )
        if boxes := self.source.labelled_inside or self.source.labelled_outside:
            x, y = self.raster.transform @ (columns + 0.5, rows + 0.5)
            inside = np.any(
                [(x > west) & (y > south) & (x < east) & (y < north) for west, south, east, north in boxes], 0
            )
            targets[(inside != bool(self.source.labelled_inside)) & (targets != REMOVED)] = UNLABELLED
        block = max(1, min(_ASIDE_BLOCK, max(self.raster.shape) // 5))
        return self.labelling.keep_part(targets, columns.astype(np.int32) // block, rows.astype(np.int32) // block)

    def _open(self, path: Path, stack: ExitStack) -> Reader:
        if path.suffix.lower() in VECTOR_SUFFIXES:
            from newfound.rasters.polygons import Polygons

            return Polygons(path, self.source.attribute, self.raster, self.labelling)
        from newfound.rasters.masks import Mask

        return Mask(path, self.source.layout, self.raster, self.labelling, self.unmatched, stack)


@contextmanager
def open_labels(source: Source, raster: Raster, labelling: Labelling) -> Iterator[Labels]:
    with ExitStack() as stack:
        yield Labels(source, raster, labelling, stack)
