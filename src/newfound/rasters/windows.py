"""Prediction window by window: overlaps are blended on the cells, which are then interpolated to pixels."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from newfound.core.classes import NODATA, REMOVED
from newfound.core.compute import in_threads
from newfound.core.kernels import kernel
from newfound.core.kind import Job
from newfound.core.results import Placement, ResultChunk
from newfound.rasters.raster import STRIP_ROWS, Raster, Window
from newfound.rasters.scene import MULTIPLE, RasterScene, as_rgb, flat, resized
from newfound.rasters.spec import RasterSpec, View, open_view

OVERLAP = 128  # pixels that adjacent windows share: each drops the outer quarter, and the middle half is blended
Span = tuple[int, int]


def spans(size: int, tile: int) -> list[Span]:
    """Windows of about equal size that cover a side, starting at multiples of the backbones' coarsest stride."""
    count = max(1, math.ceil((size - OVERLAP) / (tile - OVERLAP)))
    step = math.ceil((size - OVERLAP) / (MULTIPLE * count)) * MULTIPLE
    starts = [step * place for place in range(count) if place == 0 or step * place + OVERLAP < size]
    return [(start, size if start == starts[-1] else start + step + OVERLAP) for start in starts]


def _ramp(span: Span, size: int, cell: int) -> np.ndarray:
    """Each cell's weight along one side. It is nil where a window lacks context, and sums to 1 over windows."""
    middles = np.arange(span[0], span[1], cell) + cell / 2
    inside = np.minimum(middles - span[0] if span[0] else np.inf, span[1] - middles if span[1] < size else np.inf)
    return np.broadcast_to(np.clip(inside / (OVERLAP / 2) - 0.5, 0, 1), middles.shape).astype(np.float32)


class _Blend:
    """Weighted sums of the windows' cells, kept only for the rows of cells that pixels still need."""

    def __init__(self, columns: int) -> None:
        self.columns, self.first_row = columns, 0
        self.sums: np.ndarray | None = None  # (rows, columns, logits + score + weight); None until a window has data

    def add(self, values: np.ndarray, row: int, column: int) -> None:
        row -= self.first_row
        if self.sums is None:
            self.sums = np.zeros((0, self.columns, values.shape[2]), np.float32)
        if (missing := row + len(values) - len(self.sums)) > 0:
            self.sums = np.pad(self.sums, ((0, missing), (0, 0), (0, 0)))
        self.sums[row : row + len(values), column : column + values.shape[1]] += values

    def forget_above(self, row: int) -> None:
        if self.sums is not None:
            self.sums = self.sums[row - self.first_row :]
        self.first_row = row


def _places_among_cells(view: View, axis: int) -> np.ndarray:
    """For each pixel along an axis, where its centre lies, counted in cells from the first cell's centre."""
    centres = (np.arange(view.raster.shape[axis]) + 0.5) / view.stretch[axis] / view.spec.cell - 0.5
    return centres.clip(0, math.ceil(view.shape[axis] / view.spec.cell) - 1).astype(np.float32)


def predict_raster(job: Job, spec: RasterSpec) -> Iterator[ResultChunk]:
    with open_view(job.source, spec, job.labelling) as view:
        cell = spec.cell
        down, across = (spans(size, spec.tile) for size in view.shape)
        windows = in_threads(partial(_label_window, job, view), product(down, across))
        rows, columns = _places_among_cells(view, 0), _places_among_cells(view, 1)
        blend, written = _Blend(math.ceil(view.shape[1] / cell)), 0
        for top, bottom in down:
            for left, _ in across:
                if (values := next(windows)) is not None:
                    blend.add(values, top // cell, left // cell)
                job.advance(1 / len(down) / len(across))

            ready = len(rows)
            if bottom < view.shape[0]:  # whole strips of pixels, above what the next row of windows adds to
                last_final_cell = (bottom - OVERLAP) // cell - 1
                ready = int(np.searchsorted(rows, last_final_cell)) // STRIP_ROWS * STRIP_ROWS
            for start in range(written, ready, STRIP_ROWS):
                yield _strip(view, blend.sums, start, rows[start : start + STRIP_ROWS] - blend.first_row, columns)
            written = max(written, ready)
            if written < len(rows):
                blend.forget_above(int(rows[written]))


def _label_window(job: Job, view: View, where: tuple[Span, Span]) -> np.ndarray | None:
    """(rows, columns, logits + score + weight) of the window's cells, weighted; None if it is all nodata."""
    (top, bottom), (left, right) = where
    image, valid, _ = view.read(top, left, bottom - top, right - left)
    if not valid.any():
        return None
    cell = view.spec.cell
    scene = RasterScene(image[None], valid[None], None, cell)
    down, across = (_ramp(span, size, cell) for span, size in zip(where, view.shape, strict=True))
    usable = scene.valid.numpy().reshape(scene.shape)
    own = np.zeros(scene.shape, bool)
    own[: len(down), : len(across)] = (down[:, None] >= 0.5) & (across >= 0.5)
    result = job.infer(scene, _placement(view, scene, top, left, (own & usable).ravel()))
    values = np.concatenate([result.logits, result.score[:, None], np.ones((len(scene), 1), np.float32)], axis=1)
    values = values.reshape(*scene.shape, -1)[: len(down), : len(across)]
    return values * (down[:, None] * across * usable[: len(down), : len(across)])[..., None]


def _placement(view: View, scene: RasterScene, top: int, left: int, own: np.ndarray) -> Placement:
    cell, raster = view.spec.cell, view.raster

    def xyz() -> np.ndarray:
        columns, rows, _ = scene.positions.T.astype(np.float64) * cell + cell / 2
        return _locate(raster, (rows + top) * view.stretch[0], (columns + left) * view.stretch[1])

    def members(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axes = []
        for size, stretch, start, cells in zip(raster.shape, view.stretch, (top, left), scene.shape, strict=True):
            places = np.floor(((np.arange(size) + 0.5) / stretch - start) / cell).astype(np.int32)
            (pixels,) = np.nonzero((places >= 0) & (places < cells))
            axes.append((pixels, places[pixels]))
        (rows, cell_rows), (columns, cell_columns) = axes
        elements = cell_rows[:, None] * scene.shape[1] + cell_columns
        i, j = np.nonzero(chosen[elements])
        return rows[i] * raster.shape[1] + columns[j], elements[i, j]

    def appearance() -> np.ndarray:
        return as_rgb(flat(resized(scene.image, scene.shape)))

    def photo() -> tuple[np.ndarray, np.ndarray, int]:
        rows, columns = (
            np.array([top, top, top + 1]) * view.stretch[0],
            np.array([left, left + 1, left]) * view.stretch[1],
        )
        grid = _locate(raster, rows, columns)[:, :2]
        grid[1:] -= grid[0]
        return as_rgb(scene.image[0].permute(1, 2, 0)), grid, cell

    return Placement(own, xyz, members, appearance, photo)


def _locate(raster: Raster, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    x, y = raster.grid.to_map @ (columns, rows)
    return np.stack([x, y, np.zeros(len(x))], axis=1)


def _strip(view: View, sums: np.ndarray | None, top: int, rows: np.ndarray, columns: np.ndarray) -> ResultChunk:
    raster = view.raster
    window = Window(0, top, len(columns), len(rows))
    valid = raster.valid(window)
    targets = view.labels.read(window) if view.labels else None
    if targets is not None:
        valid &= targets != REMOVED
    closest, score = np.full(valid.shape, NODATA, np.uint8), np.full(valid.shape, np.nan, np.float32)
    if sums is not None and len(sums):
        _interpolate(sums, rows, columns, valid, closest, score)

    def xyz(index: np.ndarray) -> np.ndarray:
        return _locate(raster, top + index // len(columns) + 0.5, index % len(columns) + 0.5)

    return ResultChunk(closest, score, targets, xyz, window)


@kernel
def _interpolate(
    sums: np.ndarray, rows: np.ndarray, columns: np.ndarray, valid: np.ndarray, closest: np.ndarray, score: np.ndarray
) -> None:
    """Bilinear, from cells to pixels: first down, into one line of cells, and then along that line."""
    cells, depth = sums.shape[1:]
    line = np.zeros((cells + 1, depth), np.float32)
    best = np.zeros(cells + 1, np.uint8)
    for i in range(len(rows)):
        above = int(rows[i])
        if above >= len(sums):
            return
        lower, below = rows[i] - np.float32(above), min(above + 1, len(sums) - 1)
        mixed, upper_row, lower_row = line.ravel(), sums[above].ravel(), sums[below].ravel()
        for k in range(cells * depth):
            mixed[k] = upper_row[k] + (lower_row[k] - upper_row[k]) * lower
        for cell in range(cells):
            winner = 0
            for k in range(1, depth - 2):
                if line[cell, k] > line[cell, winner]:
                    winner = k
            best[cell] = winner
        for j in range(len(columns)):
            a = int(columns[j])
            right = columns[j] - np.float32(a)
            left = np.float32(1) - right
            weight = line[a, depth - 1] * left + line[a + 1, depth - 1] * right
            if valid[i, j] and weight > 0:
                score[i, j] = (line[a, depth - 2] * left + line[a + 1, depth - 2] * right) / weight
                winner = best[a]
                # Between two cells of one class, that class wins, and the others need not be compared.
                if winner != best[a + 1] or line[a, depth - 1] == 0:
                    for k in range(depth - 2):
                        if (line[a, k] - line[a, winner]) * left + (line[a + 1, k] - line[a + 1, winner]) * right > 0:
                            winner = k
                closest[i, j] = winner
