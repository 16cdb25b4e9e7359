"""Prediction window by window: overlaps are blended on the cells, which are then interpolated to pixels."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from newfound.core.classes import NODATA, REMOVED
from newfound.core.compute import in_threads
from newfound.core.kind import Job
from newfound.core.results import Placement, ResultChunk
from newfound.rasters.raster import STRIP_ROWS, Raster, Window
from newfound.rasters.scene import MULTIPLE, RasterScene, as_rgb, flat
from newfound.rasters.spec import RasterSpec, View, open_view
from newfound.rasters.upsampling import follow_edges, interpolate

OVERLAP = 128  # pixels that adjacent windows share: each drops the outer quarter, and the middle half is blended
_SHARPENED_COLUMNS = 2048  # read at a time, so that memory does not grow with the width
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
        self.sums: np.ndarray | None = None  # (rows, columns, values); None until a window has data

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
    centres = ((np.arange(view.raster.shape[axis]) + 0.5) / view.stretch[axis] + view.lead[axis]) / view.spec.cell - 0.5
    first, end = view.lead[axis] // view.spec.cell, math.ceil(view.padded_shape[axis] / view.spec.cell)
    return centres.clip(first, end - 1).astype(np.float32)


def predict_raster(job: Job, spec: RasterSpec) -> Iterator[ResultChunk]:
    """Windows and cells are counted from the start of the view's lead."""
    with open_view(job.source, spec, job.labelling) as view:
        cell = spec.cell
        down, across = (spans(size, spec.tile) for size in view.padded_shape)
        windows = in_threads(partial(_label_window, job, view), product(down, across))
        rows, columns = _places_among_cells(view, 0), _places_among_cells(view, 1)
        results, colours = (_Blend(math.ceil(view.padded_shape[1] / cell)) for _ in range(2))
        written = 0
        for top, bottom in down:
            for left, _ in across:
                for blend, values in zip((results, colours), next(windows), strict=False):
                    blend.add(values, top // cell, left // cell)
                job.advance(1 / len(down) / len(across))

            ready = len(rows)
            if bottom < view.padded_shape[0]:  # whole strips of pixels, above what the next row of windows adds to
                last_final_cell = (bottom - OVERLAP) // cell - 1
                ready = int(np.searchsorted(rows, last_final_cell)) // STRIP_ROWS * STRIP_ROWS
            for start in range(written, ready, STRIP_ROWS):
                own_rows = rows[start : start + STRIP_ROWS] - results.first_row
                yield _strip(view, results.sums, colours.sums, start, own_rows, columns)
            written = max(written, ready)
            if written < len(rows):
                for blend in (results, colours):
                    blend.forget_above(int(rows[written]))


def _label_window(job: Job, view: View, where: tuple[Span, Span]) -> list[np.ndarray]:
    """The weighted results of the window's cells and, if edges are followed, their colours. Nothing for nodata."""
    (top, bottom), (left, right) = (
        np.subtract(span, lead).tolist() for span, lead in zip(where, view.lead, strict=True)
    )
    lead = max(-top, 0), max(-left, 0)
    image, valid, _ = view.read(max(top, 0), max(left, 0), bottom - max(top, 0), right - max(left, 0))
    if not valid.any():
        return []
    cell = view.spec.cell
    scene = RasterScene(image[None], valid[None], None, cell, view.spec.whitening, lead)
    down, across = (_ramp(span, size, cell) for span, size in zip(where, view.padded_shape, strict=True))
    usable = scene.valid.numpy().reshape(scene.shape)
    own = np.zeros(scene.shape, bool)
    own[: len(down), : len(across)] = (down[:, None] >= 0.5) & (across >= 0.5)
    result = job.infer(scene, _placement(view, scene, top, left, (own & usable).ravel()))
    found = [np.concatenate([result.logits, result.score[:, None], np.ones((len(scene), 1), np.float32)], axis=1)]
    if view.spec.follows_edges:
        found.append(flat(scene.colours).numpy())
    weights = (down[:, None] * across * usable[: len(down), : len(across)])[..., None]
    return [values.reshape(*scene.shape, -1)[: len(down), : len(across)] * weights for values in found]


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
        return as_rgb(flat(scene.colours))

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


def _strip(
    view: View, sums: np.ndarray | None, colours: np.ndarray | None, top: int, rows: np.ndarray, columns: np.ndarray
) -> ResultChunk:
    raster = view.raster
    window = Window(0, top, len(columns), len(rows))
    valid = raster.valid(window)
    targets = view.labels.read(window) if view.labels else None
    if targets is not None:
        valid &= targets != REMOVED
    closest, score = np.full(valid.shape, NODATA, np.uint8), np.full(valid.shape, np.nan, np.float32)
    if sums is not None and len(sums):
        interpolate(sums, rows, columns, valid, closest, score)
    if sums is not None and colours is not None and len(sums):
        for left in range(0, len(columns), _SHARPENED_COLUMNS):
            part = slice(left, left + _SHARPENED_COLUMNS)
            pixels = view.scaled(raster.read(Window(left, top, len(columns[part]), len(rows)))[0]).numpy()
            follow_edges(sums, colours, pixels, rows, columns[part], left, closest, score)

    def xyz(index: np.ndarray) -> np.ndarray:
        return _locate(raster, top + index // len(columns) + 0.5, index % len(columns) + 0.5)

    return ResultChunk(closest, score, targets, xyz, window)
