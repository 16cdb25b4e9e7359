"""From the results of cells to those of pixels.

`sums` are (rows, columns, logits + score + weight), each multiplied by the weight. `rows` and `columns` say where each
pixel's centre lies, counted in cells from the first cell's centre.
"""

import numpy as np

from newfound.core.kernels import kernel

_ALIKE = 0.03  # the difference of colour, as a share of the full range, at which a cell counts half
_LEAST_PULL = 0.05  # of each of the four cells round a pixel, so that colour can overrule the nearest
_NOTABLE, _STEEP = 1.0, 0.3  # a score follows edges where it is above the first, and changes by the second in a cell


@kernel
def interpolate(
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
            best[cell] = _winner(line[cell])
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


@kernel
def follow_edges(
    sums: np.ndarray,
    colours: np.ndarray,
    pixels: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    left: int,
    closest: np.ndarray,
    score: np.ndarray,
) -> None:
    """Joint bilateral upsampling: where the four cells round a pixel disagree, those of its own colour decide.

    `colours` are the cells', weighted as the sums are. `pixels` are (bands, rows, columns), from the column `left` of
    the interpolated `closest` and `score`, which are changed in place.
    """
    first, end = int(columns[0]), min(int(columns[-1]) + 2, sums.shape[1])
    mixed, disagree, noted_row = np.zeros(sums.shape[2], np.float32), np.zeros(0, np.bool_), -1
    for i in range(len(rows)):
        above = int(rows[i])
        if above >= len(sums):
            return
        below = min(above + 1, len(sums) - 1)
        if above != noted_row:
            disagree, noted_row = _disagreements(sums[above, first:end], sums[below, first:end]), above
        for j in range(len(columns)):
            before = int(columns[j])
            if not disagree[before - first] or np.isnan(score[i, left + j]):
                continue
            mixed[:] = 0
            lower, right = rows[i] - above, columns[j] - before
            for corner in range(4):
                row, down = (below, lower) if corner >= 2 else (above, 1 - lower)
                column, across = (min(before + 1, end - 1), right) if corner % 2 else (before, 1 - right)
                weight, difference = sums[row, column, -1], 0.0
                if weight == 0:
                    continue
                for band in range(len(pixels)):
                    difference += (pixels[band, i, j] - colours[row, column, band] / weight) ** 2
                pull = np.float32((down * across + _LEAST_PULL) / (_ALIKE**2 + difference / len(pixels)))
                for k in range(len(mixed)):
                    mixed[k] += pull * sums[row, column, k]
            closest[i, left + j], score[i, left + j] = _winner(mixed), mixed[-2] / mixed[-1]


@kernel
def _winner(cell: np.ndarray) -> int:
    winner = 0
    for k in range(1, len(cell) - 2):
        if cell[k] > cell[winner]:
            winner = k
    return winner


@kernel
def _disagreements(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """For each column of two rows of cells: whether it and the next differ in class, or steeply in score."""
    cells = len(upper)
    winners, scores = np.empty((2, cells), np.int64), np.empty((2, cells), np.float32)
    for column in range(cells):
        for row, cell in enumerate((upper[column], lower[column])):
            winners[row, column], scores[row, column] = _winner(cell), cell[-2] / max(cell[-1], 1e-6)
    disagree = np.empty(cells, np.bool_)
    for a in range(cells):
        b = min(a + 1, cells - 1)
        four = scores[0, a], scores[0, b], scores[1, a], scores[1, b]
        is_steep = max(four) > _NOTABLE and max(four) - min(four) > _STEEP
        disagree[a] = is_steep or not winners[0, a] == winners[0, b] == winners[1, a] == winners[1, b]
    return disagree
