"""The terrain under a tile, from the lowest point in each cell of a wide grid round it. No label is used."""

import numpy as np

from newfound.core.kernels import kernel

_OPENINGS = (1, 2, 4, 8)  # radii in cells: objects up to 17 cells wide are cut off by their shape
_BUMP = 0.2  # in cell widths: how far terrain may stand above an opening...
_BUMP_PER_CELL = 0.12  # ...and how much more for each cell of its radius
_WALL = 1.0  # a step of this many cell widths is a wall, unless the slope beside it is as steep
_PIT = 1.0
_STEEP = 0.15
# The edge of the data hides up to two thirds of a cut roof's rim, so a wall of a storey or more counts double.
# A plateau wider than 64 cells (130 m in aerial lidar) gets no such credit: it is the land above a cliff or a quay.
_STOREY, _WIDEST_CUT_ROOF = 1.4, 64


def terrain(lowest: np.ndarray, cell: float, knows_cut_roofs: bool = True) -> np.ndarray:
    """The terrain's height in every cell. `lowest` is infinite where a cell is empty."""
    surface = _without_pits(lowest / np.float32(cell))
    ground = np.isfinite(surface)
    if not ground.any():
        return np.zeros_like(lowest)
    filled = _spread(surface, _OPENINGS[-1])
    previous = filled
    for radius in _OPENINGS:
        opened = opening(filled, radius)
        with np.errstate(invalid="ignore"):
            ground &= previous - opened <= _BUMP + _BUMP_PER_CELL * radius
        previous = opened
    _climb(surface, ground)
    for _ in range(3):  # a roof may stand on a roof
        raised = _raised(_spread(np.where(ground, surface, np.float32(np.inf)), _OPENINGS[-1]), knows_cut_roofs)
        if not (raised & ground).any() or not (ground & ~raised).any():
            break
        ground &= ~raised
    smooth = _inpaint(np.where(ground, surface, np.float32(0)), ground.astype(np.float32))
    return np.minimum(smooth, surface) * np.float32(cell)


def opening(surface: np.ndarray, radius: int) -> np.ndarray:
    """Cut off whatever is narrower than the window. Slopes stay as they are; empty cells are passed over."""
    eroded = erosion(surface, radius)
    return -erosion(np.where(np.isfinite(eroded), -eroded, np.float32(np.inf)), radius)


@kernel
def erosion(surface: np.ndarray, radius: int) -> np.ndarray:
    """The minimum over a square window.

    SciPy's takes 2 to 5 times as long on small windows, and kernels cannot call it.
    """
    rows, columns = surface.shape
    across = surface.copy()
    for i in range(rows):
        for shift in range(1, min(radius, columns - 1) + 1):
            _lower(across[i, shift:], surface[i, :-shift])
            _lower(across[i, :-shift], surface[i, shift:])
    result = across.copy()
    for i in range(rows):
        for other in range(max(i - radius, 0), min(i + radius + 1, rows)):
            _lower(result[i], across[other])
    return result


@kernel
def _lower(target: np.ndarray, values: np.ndarray) -> None:
    for j in range(len(target)):
        target[j] = values[j] if values[j] < target[j] else target[j]


@kernel
def _without_pits(surface: np.ndarray) -> np.ndarray:
    """Empty each cell that lies far below nearly all of its 5 x 5 neighbours: it holds low noise."""
    rows, columns = surface.shape
    result = surface.copy()
    for i in range(rows):
        for j in range(columns):
            if surface[i, j] < np.inf:
                level = filled = 0
                for a in range(max(i - 2, 0), min(i + 3, rows)):
                    for b in range(max(j - 2, 0), min(j + 3, columns)):
                        filled += surface[a, b] < np.inf
                        level += surface[a, b] < surface[i, j] + _PIT
                if level <= 3 and filled >= 3 * level + 3:
                    result[i, j] = np.inf
    return result


@kernel
def _spread(surface: np.ndarray, rounds: int) -> np.ndarray:
    """Give empty cells their lowest neighbour's height, up to `rounds` cells from the data."""
    for _ in range(rounds):
        surface = np.where(surface < np.inf, surface, erosion(surface, 1))
    return surface


@kernel
def _climb(surface: np.ndarray, ground: np.ndarray) -> None:
    """Openings also cut off ridges, and a slope's top at the edge of the data. Follow even, steep slopes back up."""
    rows, columns = surface.shape
    for cell in np.argsort(np.where(ground, np.inf, surface).ravel()):
        i, j = cell // columns, cell % columns
        if ground[i, j] or surface[i, j] == np.inf:
            return
        for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            a, b = i + 2 * di, j + 2 * dj
            if 0 <= a < rows and 0 <= b < columns and ground[i + di, j + dj] and ground[a, b]:
                step, slope = surface[i, j] - surface[i + di, j + dj], surface[i + di, j + dj] - surface[a, b]
                ground[i, j] |= slope > _STEEP and abs(step - slope) < 0.1 + 0.4 * slope


@kernel
def _raised(surface: np.ndarray, knows_cut_roofs: bool) -> np.ndarray:
    """Cells of plateaus whose rim mostly steps down, however wide they are: roofs."""
    rows, columns = surface.shape
    piece = np.full((rows, columns), -1, np.int32)
    result = np.zeros((rows, columns), np.bool_)
    queue = np.empty((rows * columns, 2), np.int32)
    for start in range(rows * columns):
        i, j = start // columns, start % columns
        if piece[i, j] >= 0 or surface[i, j] == np.inf:
            continue
        piece[i, j] = start
        queue[0, 0], queue[0, 1] = i, j
        done, size, balance, storeys = 0, 1, 0, 0
        while done < size:
            i, j = queue[done]
            done += 1
            for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)):
                a, b = i + di, j + dj
                if not (0 <= a < rows and 0 <= b < columns) or surface[a, b] == np.inf:
                    balance -= 1
                    continue
                step = surface[a, b] - surface[i, j]
                behind = 0 <= i - di < rows and 0 <= j - dj < columns
                slope = surface[i, j] - surface[i - di, j - dj] if behind else step
                if abs(step) > _WALL and not abs(step - slope) < _WALL / 2:
                    balance += 1 if step < 0 else -1
                    storeys += step < -_STOREY
                elif piece[a, b] < 0:
                    piece[a, b] = start
                    queue[size, 0], queue[size, 1] = a, b
                    size += 1
        balance += storeys * (knows_cut_roofs and size <= _WIDEST_CUT_ROOF**2)
        for k in range(size if balance > 0 else 0):
            result[queue[k, 0], queue[k, 1]] = True
    return result


def _inpaint(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fill cells without weight from ever coarser averages of those with it."""
    known = weight > 0
    mean = total / np.where(known, weight, np.float32(1))
    if known.all() or known.size == 1:
        return mean
    rows, columns = total.shape
    halves = [np.pad(grid, ((0, rows % 2), (0, columns % 2))) for grid in (total, weight)]
    coarse = _inpaint(*(grid[::2, ::2] + grid[1::2, ::2] + grid[::2, 1::2] + grid[1::2, 1::2] for grid in halves))
    i, j = np.nonzero(~known)
    mean[i, j] = sample(coarse, (i.astype(np.float32) + 0.5) / 2, (j.astype(np.float32) + 0.5) / 2)
    return mean


@kernel
def sample(grid: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Interpolate between cell centres, at positions measured in cells."""
    rows, columns = grid.shape
    result = np.empty(len(x), np.float32)
    for k in range(len(x)):
        u, v = min(max(x[k] - 0.5, 0.0), rows - 1.0), min(max(y[k] - 0.5, 0.0), columns - 1.0)
        i, j = int(u), int(v)
        a, b = min(i + 1, rows - 1), min(j + 1, columns - 1)
        near = grid[i, j] + (grid[i, b] - grid[i, j]) * (v - j)
        result[k] = near + (grid[a, j] + (grid[a, b] - grid[a, j]) * (v - j) - near) * (u - i)
    return result
