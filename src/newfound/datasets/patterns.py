"""Finding files by pattern."""

import fnmatch
import glob
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from newfound.core.errors import NewfoundError
from newfound.datasets.folders import in_folder


@dataclass(frozen=True)
class Match:
    path: Path
    folders: tuple[str, ...]  # those that wildcards matched
    wild: str  # what the wildcards in the file's own name matched


def find(pattern: str, root: Path, suffixes: Collection[str]) -> list[Match]:
    """Files by a pattern with `*`, `?`, `[]` and `**`, or in a folder. Letter case does not matter."""
    whole = root / Path(pattern.replace("\\", "/")).expanduser()
    if whole.is_dir():
        paths = in_folder(whole, lambda path: path.suffix.lower() in suffixes)
        found = [Match(path, path.relative_to(whole).parts[:-1], path.stem) for path in paths]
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
            if not any(map(path.samefile, path.parents)):  # a link back up would never end
                yield from _walk(path, parts, (*folders, path.name))
        return
    fixed = re.split(r"\*|\?|\[.*?\]", part)
    for path in entries:
        if fnmatch.fnmatchcase(path.name.lower(), part.lower()):
            if rest and path.is_dir():
                yield from _walk(path, rest, (*folders, path.name) if glob.has_magic(part) else folders)
            elif not rest and path.is_file():
                yield Match(path, folders, path.name[len(fixed[0]) : len(path.name) - len(fixed[-1])])
