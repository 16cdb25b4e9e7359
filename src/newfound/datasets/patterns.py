"""Finding files by pattern or folder."""

import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from newfound.core.console import say_once
from newfound.core.errors import NewfoundError

_OUR_RASTERS = (".classes.tif", ".score.tif")
OUR_FOLDER = ".newfound"  # marks a folder of outputs


@dataclass(frozen=True)
class Match:
    path: Path
    folders: tuple[str, ...]  # those that wildcards matched
    wild: str  # what the wildcards in the file's own name matched


def find(pattern: str, root: Path, suffixes: Collection[str]) -> list[Match]:
    """Files by a pattern with `*`, `?`, `[]` and `**`, or in a folder. Letter case does not matter."""
    whole = root / Path(pattern.replace("\\", "/")).expanduser()
    if whole.is_dir():
        found = [Match(path, path.relative_to(whole).parts[:-1], path.stem) for path in in_folder(whole, suffixes)]
    elif whole.is_file():
        found = [Match(whole, (), "")]
    else:
        base, parts = (
            (root, whole.relative_to(root).parts)
            if whole.is_relative_to(root)
            else (Path(whole.anchor), whole.parts[1:])
        )
        found = [match for match in _walk(base, parts, ()) if match.path.suffix.lower() in suffixes]
    if not found:
        raise NewfoundError(f"'{pattern}' matches no data file in {root}; paths are relative to the dataset file")
    return found


def _walk(folder: Path, parts: Sequence[str], folders: tuple[str, ...]) -> Iterator[Match]:
    part, rest = parts[0], parts[1:]
    if rest and (folder / part).is_dir():
        yield from _walk(folder / part, rest, folders)
        return
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith(".")) if folder.is_dir() else []
    if part == "**":
        yield from _walk(folder, rest or ("*",), folders)
        for path in filter(Path.is_dir, entries):
            yield from _walk(path, parts, (*folders, path.name))
        return
    fixed = re.split(r"\*|\?|\[.*?\]", part)
    for path in entries:
        if fnmatch.fnmatchcase(path.name.lower(), part.lower()):
            if rest and path.is_dir():
                yield from _walk(path, rest, (*folders, path.name) if glob.has_magic(part) else folders)
            elif not rest and path.is_file():
                yield Match(path, folders, path.name[len(fixed[0]) : len(path.name) - len(fixed[-1])])


def in_folder(folder: Path, suffixes: Collection[str], skip: Path | None = None) -> list[Path]:
    """Data files at any depth, except hidden ones, those under `skip`, and earlier outputs further down."""
    found = []
    for parent, folders, names in os.walk(folder):
        inner = (Path(parent, name) for name in folders if not name.startswith("."))
        folders[:] = [path.name for path in inner if path.resolve() != skip and not (path / OUR_FOLDER).exists()]
        wanted = (name for name in names if not name.startswith(".") and not name.endswith(_OUR_RASTERS))
        found += [Path(parent, name) for name in wanted if Path(name).suffix.lower() in suffixes]
    data = [path for path in found if path.suffix.lower() != ".txt"]
    if data and len(data) < len(found):
        say_once(f"{folder}: passing over its .txt files; name them one by one if they hold points.")
    return sorted(data or found)


def relative_names(paths: Sequence[Path], folders: Sequence[Path] = ()) -> list[str]:
    """Each path from the deepest folder that holds them all, and `folders` too."""
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    root = os.path.commonpath([*(path.parent for path in whole), *(os.path.normpath(f.absolute()) for f in folders)])
    return [path.relative_to(root).as_posix() for path in whole]
