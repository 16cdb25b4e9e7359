"""Searching a folder for data files. Whatever might be data and is passed over, is named."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path, PurePath

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.outputs import OUR_FOLDER, is_prediction
from newfound.core.side_files import gis_leftovers

_OUR_RASTERS = (".classes.tif", ".score.tif")
_NEVER_DATA = re.compile(r"\._|\..*\.partial\.")  # macOS's notes on a file, and our unfinished outputs
# Files that go with a data file, or that a system scatters, and that nobody expects to be labelled.
_SIDE_SUFFIXES = {
    *(".prj", ".tfw", ".tifw", ".jgw", ".pgw", ".j2w", ".wld", ".xml", ".ovr", ".msk", ".aux", ".rrd", ".qml"),
    *(".dbf", ".shx", ".cpg", ".qix", ".lax", ".lasx", ".wdp", ".wdz", ".toml", ".safetensors", ".db", ".ini", ".md"),
}


def in_folder(folder: Path, is_data: Callable[[Path], bool], out: Path | None = None) -> list[Path]:
    """Data files at any depth, through links too. `out` is the command's own output folder."""
    passed: dict[str, list[Path]] = defaultdict(list)
    found = []
    skipped = out.resolve() if out and not folder.resolve().is_relative_to(out.resolve()) else None
    for path, roots in _all_files(folder, (), set()):
        if not is_data(path):
            if not _is_hidden(path, folder) and path.suffix.lower() not in _SIDE_SUFFIXES:
                passed["not of a format that is read here"].append(path)
        elif _is_hidden(path, folder):
            passed["hidden; name it to have it read"].append(path)
        elif path.name.endswith(_OUR_RASTERS) or any(is_prediction(path, root) for root in roots):
            passed["written by newfound; name it to have it read"].append(path)
        elif skipped and path.exists() and path.resolve().is_relative_to(skipped):
            passed["in the output folder"].append(path)
        else:
            found.append(path)
    texts = [path for path in found if path.suffix.lower() == ".txt"]
    if 0 < len(texts) < len(found):
        passed["text beside other data; name it if it holds points"] = texts
        found = [path for path in found if path.suffix.lower() != ".txt"]
    for reason, paths in passed.items():
        _name_passed(paths, reason)
    return without_indexes(sorted(found))


def without_indexes(paths: Sequence[Path]) -> list[Path]:
    """Leave out the copies that QGIS makes beside a point cloud when it opens one."""
    indexes = {index for path in paths for index in gis_leftovers(path)}
    copies = [path for path in paths if path in indexes or path.parent.parent in indexes]
    _name_passed(copies, "a GIS's index of another input; give it alone to have it read")
    left_out = set(copies)
    return [path for path in paths if path not in left_out]


def _name_passed(paths: Collection[Path], reason: str) -> None:
    if paths:
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        warn(f"Passing over {min(paths)}{more}: {reason}.")


def _all_files(folder: Path, roots: tuple[Path, ...], seen: set[Path]) -> Iterable[tuple[Path, tuple[Path, ...]]]:
    """Each file, with the folders on its way that were once an output folder. The first folder is not counted."""
    seen.add(folder.resolve())
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        raise NewfoundError(f"{folder}: cannot be searched ({error.strerror}); name the inputs one by one") from error
    for entry in entries:
        path = folder / entry.name
        if entry.name in (OUR_FOLDER, ".git") or _NEVER_DATA.match(entry.name):
            continue
        if not path.is_dir():  # unlike the entry's own test, it does not raise for a link to itself
            yield path, roots
        elif path.resolve() not in seen:
            yield from _all_files(path, (*roots, path) if (path / OUR_FOLDER).is_dir() else roots, seen)


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)


def relative_names(paths: Sequence[Path], folders: Sequence[Path] = ()) -> list[str]:
    """Each path from the deepest folder that holds them all, and `folders` too."""
    files, folders = ([Path(os.path.normpath(path.absolute())) for path in own] for own in (paths, folders))
    return names_below_root(files, folders)


def names_below_root(files: Sequence[PurePath], folders: Sequence[PurePath]) -> list[str]:
    """The same for whole paths. Files on several drives or shares have no common folder, so each drive becomes one."""
    depth = 0
    for parts in zip(*(path.parents[::-1] for path in (*files, *(own / "x" for own in folders))), strict=False):
        if len(set(parts)) > 1:
            break
        depth += 1
    if depth:
        return ["/".join(path.parts[depth:]) for path in files]
    return ["/".join([*path.anchor.replace(":", "").replace("\\", " ").split(), *path.parts[1:]]) for path in files]
