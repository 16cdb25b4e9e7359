"""NumPy arrays, in memory or in .npy and .npz files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.points.formats.base import Columns

_GROUPS = {"xyz": ("x", "y", "z"), "rgb": ("red", "green", "blue")}
_MOST_LABELS = 32  # distinct values; a band of real colour has more


def from_arrays(name: object, arrays: Mapping[str, np.ndarray]) -> Columns:
    columns: dict[str, np.ndarray] = {}
    for key, values in arrays.items():
        if values.dtype.names:
            columns |= {field: values[field] for field in values.dtype.names}
        elif key in _GROUPS:
            if values.ndim != 2 or values.shape[1] != 3:
                raise NewfoundError(
                    f"{name}: '{key}' has shape {values.shape}, not (N, 3); "
                    "give other columns by name, as in {'xyz': ..., 'rgb': ..., 'intensity': ...}"
                )
            columns |= dict(zip(_GROUPS[key], values.T, strict=True))
        else:
            columns[key] = values
    return Columns(name, columns)


def name_columns(table: np.ndarray) -> list[str]:
    """Names for columns that have none, by the layouts of PTS and XYZ files: x y z [intensity] [r g b].

    Other columns, such as normals, are only carried along.
    """
    width = table.shape[1]
    names = ["x", "y", "z", *(f"column_{number}" for number in range(4, width + 1))]
    start = 4 if width in (4, 7, 10) else 3
    if _is_colour(table[:, start : start + 3]):
        names[start : start + 3] = _GROUPS["rgb"]
    if start == 4:
        names[3] = "intensity"
    return names[:width]


def guess_columns(name: object, table: np.ndarray) -> list[str]:
    """The same for a format that does not fix their order, so the user is told. Colour may be followed by a label."""
    names = name_columns(table)
    if table.shape[1] == 7 and _is_colour(table[:, 3:6]) and _is_colour(table[:, 4:]):
        *colours, last = (len(np.unique(column)) for column in table[:, 3:].T)
        if last <= _MOST_LABELS < min(colours):
            names[3:] = *_GROUPS["rgb"], "label"
    if len(names) > 3:
        warn(f"{name}: its columns have no names, and were taken for {' '.join(names)}; name them if that is wrong")
    return names


def _is_colour(columns: np.ndarray) -> bool:
    columns = columns[np.isfinite(columns).all(axis=1)]
    return columns.shape[1] == 3 and bool(((columns >= 0) & (columns % 1 == 0)).all())


def read_numpy(path: Path) -> Columns:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if not isinstance(loaded, np.ndarray):
        with loaded:
            return from_arrays(path, dict(loaded))
    if loaded.ndim == 2 and loaded.shape[1] >= 3:
        return Columns(path, dict(zip(guess_columns(path, loaded), loaded.T, strict=True)))
    return from_arrays(path, {"xyz": loaded})
