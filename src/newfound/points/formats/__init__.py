"""Point formats, by suffix."""

from collections.abc import Callable, Sequence
from pathlib import Path

from newfound.core.errors import NewfoundError, reading
from newfound.core.source import LAS_SUFFIXES, TEXT_SUFFIXES, Source
from newfound.core.table import Table
from newfound.points.formats.arrays import from_arrays
from newfound.points.formats.base import Cloud

FORMATS: Table[Callable[[Path], Cloud]] = Table(
    "point format",
    __name__,
    {
        **dict.fromkeys(LAS_SUFFIXES, "las:Las"),
        **dict.fromkeys(TEXT_SUFFIXES, "text:read_text"),
        ".ptx": "ptx:read_ptx",
        ".ply": "ply:read_ply",
        ".e57": "e57:read_e57",
        ".pcd": "pcd:read_pcd",
        ".npy": "arrays:read_numpy",
        ".npz": "arrays:read_numpy",
    },
)
LAYOUTS: Table[Callable[[Sequence[Path]], Cloud]] = Table(
    "data set", __name__, {"s3dis": "indoor:read_s3dis", "scannet": "indoor:read_scannet"}
)
EXTRAS = {"pye57": "e57", "pypcd4": "pcd"}


def open_cloud(source: Source) -> Cloud:
    if source.arrays is not None:
        return from_arrays(source.name, source.arrays)
    path = source.files[0]
    if source.layout:
        with reading(path.parent, f"a scene of {source.layout}"):
            return LAYOUTS[source.layout](source.files)
    try:
        reader = FORMATS[path.suffix.lower()]
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        raise NewfoundError(f"{path}: this format needs an extra; run: pip install {error.name}") from error
    with reading(path, "a point cloud"):
        return reader(path)
