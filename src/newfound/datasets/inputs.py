"""What `FILE...` stands for: files, folders and dataset files."""

import os
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any

from newfound.core.errors import NewfoundError
from newfound.core.files import PathLike
from newfound.core.georeference import parse_given
from newfound.core.source import Source, kind_of, parse_nodata
from newfound.datasets.dataset import Dataset
from newfound.datasets.folders import in_folder, relative_names, without_indexes

Files = PathLike | Iterable[PathLike]


def gather(
    given: Files, kind: str, out: Path | None = None, crs: str | None = None, nodata: float | str | None = None
) -> list[Source]:
    """The inputs, each once and without its labels. A dataset file gives its [[predict]], or else its [[test]].

    `crs` and `nodata` are for inputs that state none, and overrule a dataset file's.
    """
    if crs:
        parse_given(crs)
    options: dict[str, Any] = {
        key: value for key, value in (("crs", crs), ("nodata", parse_nodata(nodata))) if value is not None
    }
    sources: list[Source] = []
    folders = []
    for path in map(Path, [given] if isinstance(given, str | OsPathLike) else given):
        if not path.exists():
            raise NewfoundError(f"{path}: no such file or folder; check the path")
        if path.is_dir():
            files = in_folder(path, lambda file: kind_of(file) == kind, out)
            if not files:
                raise NewfoundError(f"{path}: holds no {kind}, which is what this model reads; check the path")
            folders.append(path)
            sources += [Source("", (file,)) for file in files]
        elif path.suffix.lower() == ".toml":
            sources += Dataset.open(path).split("predict", "test")
        else:
            sources.append(Source("", (path,)))
    if not sources:
        raise NewfoundError("no input was given; name a file, a folder or a dataset file")
    by_path = {source.files[0]: source for source in sources}
    sources = list({os.path.realpath(path): by_path[path] for path in without_indexes(list(by_path))}.values())
    names = relative_names([source.files[0] for source in sources], folders)
    named = zip(sources, names, strict=True)
    return [replace(source, name=name, labels=(), background=None, **options) for source, name in named]
