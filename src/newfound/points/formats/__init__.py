"""Point formats, by suffix."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from newfound.core.command import remembered
from newfound.core.errors import NewfoundError, reading
from newfound.core.isolation import run_isolated
from newfound.core.registry import Registry
from newfound.core.source import LAS_SUFFIXES, TEXT_SUFFIXES, Source
from newfound.points.formats.arrays import from_arrays
from newfound.points.formats.base import Cloud
from newfound.points.formats.placing import place_cloud

FORMATS: Registry[Callable[[Path], Cloud]] = Registry(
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
_EXTRAS = {".e57": "pye57", ".pcd": "pypcd4"}
_ISOLATED = (".ply", ".e57", ".pcd")  # their libraries believe a header's sizes. LAZ isolates its own decoder


@remembered(most=1)  # an input is opened several times in a row, and most formats are read whole
def open_cloud(source: Source) -> Cloud:
    if source.arrays is not None:
        return from_arrays(source.name, source.arrays)
    path, suffix = source.files[0], source.files[0].suffix.lower()
    if source.reader:
        with reading(path.parent, "a scene"):
            return source.reader(source.files)
    if suffix in _EXTRAS and not find_spec(_EXTRAS[suffix]):
        raise NewfoundError(f"{path}: this format needs an extra; run: pip install {_EXTRAS[suffix]}")
    with reading(path, "a point cloud"):
        cloud = run_isolated(path, "a point cloud", _read, path) if suffix in _ISOLATED else _read(path)
        place_cloud(cloud, path, source.crs)
    return cloud


def _read(path: Path) -> Cloud:
    return FORMATS[path.suffix.lower()](path)
