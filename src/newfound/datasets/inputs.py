"""What `FILE...` stands for: files, folders and dataset files."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike as OsPathLike
from pathlib import Path

from newfound.core.errors import NewfoundError
from newfound.core.files import PathLike
from newfound.core.source import POINT_SUFFIXES, RASTER_SUFFIXES, Source
from newfound.datasets.dataset import Dataset
from newfound.datasets.patterns import in_folder, relative_names

Files = PathLike | Iterable[PathLike]


def gather(given: Files, kind: str, out: Path | None = None) -> list[Source]:
    """The inputs, each once and without its labels. A dataset file gives its [[predict]], or else its [[test]]."""
    sources: list[Source] = []
    folders = []
    for path in map(Path, [given] if isinstance(given, str | OsPathLike) else given):
        if not path.exists():
            raise NewfoundError(f"{path}: no such file or folder; check the path")
        if path.is_dir():
            files = in_folder(path, POINT_SUFFIXES if kind == "points" else RASTER_SUFFIXES, out and out.resolve())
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
    sources = list({source.files[0].resolve(): source for source in sources}.values())
    names = relative_names([source.files[0] for source in sources], folders)
    return [replace(source, name=name, labels=()) for source, name in zip(sources, names, strict=True)]
