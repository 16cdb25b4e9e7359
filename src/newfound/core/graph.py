"""Connected pieces of a neighbour graph."""

from collections.abc import Iterator

import numpy as np

from newfound.core.kernels import kernel

_SMALLEST_OBJECT = 300


@kernel
def components(neighbours: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Number the pieces from 0, where element i is joined to `neighbours[i, k]` if `linked[i, k]`.

    SciPy's version first needs a sparse matrix, and takes 2 to 7 times as long on a tile.
    """
    root = np.arange(len(neighbours))
    for i in range(len(neighbours)):
        for k in range(neighbours.shape[1]):
            if linked[i, k]:
                a, b = i, neighbours[i, k]
                while root[a] != a:
                    root[a] = root[root[a]]
                    a = root[a]
                while root[b] != b:
                    root[b] = root[root[b]]
                    b = root[b]
                root[max(a, b)] = min(a, b)
    count = 0
    for i in range(len(root)):
        if root[i] == i:
            root[i] = count
            count += 1
        else:
            root[i] = root[root[i]]
    return root


def pick_objects(
    pieces: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, float]]:
    """Half of the labelled objects, each with the factor by which REAL shrinks or enlarges it.

    A piece that fills over a quarter of the crop is background, not an object.
    """
    sizes = np.bincount(pieces[targets >= 0])
    for piece in np.flatnonzero((sizes >= _SMALLEST_OBJECT) & (sizes <= pieces.size / 4)):
        if rng.random() < 0.5:
            yield pieces == piece, rng.uniform(0.25, 0.5) if rng.random() < 0.5 else rng.uniform(1.5, 3)
