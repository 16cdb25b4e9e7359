"""A dataset: classes, and the inputs of each split, from a TOML file, a folder of LAS files, or arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from newfound.core.classes import ASPRS, ASPRS_UNLABELLED, UNKNOWN, Class, parse_classes, plain
from newfound.core.errors import NewfoundError, not_one_of
from newfound.core.files import PathLike
from newfound.core.settings import read_toml
from newfound.core.source import LAS_SUFFIXES, Source, from_arrays
from newfound.datasets.entries import Entry, Reading, entry_sources, with_white_as_class
from newfound.datasets.folders import in_folder, relative_names

SPLITS = ("train", "val", "test", "predict")
Arrays = Sequence[Mapping[str, np.ndarray]]


class _File(Reading):
    classes: dict[str, Any] = {}
    exhaustive: bool = False
    train: list[Entry] = []
    val: list[Entry] = []
    test: list[Entry] = []
    predict: list[Entry] = []


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[Class, ...]
    splits: Mapping[str, Sequence[Source]]
    exhaustive: bool = False
    is_folder: bool = False  # its classes are every code there could be, and its one split serves as any

    @classmethod
    def open(cls, given: PathLike | Dataset) -> Dataset:
        """Read a dataset file, or take a folder of classified LAS or LAZ files."""
        if isinstance(given, Dataset):
            return given
        path = Path(given)
        if (path / "dataset.toml").is_file():
            path = path / "dataset.toml"
        return _from_las(path) if path.is_dir() or path.suffix.lower() in LAS_SUFFIXES else _from_file(path)

    @classmethod
    def from_arrays(
        cls,
        classes: Mapping[str, Any],
        train: Arrays = (),
        val: Arrays = (),
        test: Arrays = (),
        exhaustive: bool = False,
    ) -> Dataset:
        """Each scene is a mapping with `labels` (the classes' codes), and `xyz` or `image`."""
        scenes = {"train": train, "val": val, "test": test}
        splits = {
            split: [from_arrays(arrays, f"{split}[{place}]") for place, arrays in enumerate(given)]
            for split, given in scenes.items()
            if len(given)
        }
        return cls("the arrays", parse_classes(classes), splits, exhaustive)

    @property
    def kind(self) -> str:
        kinds = {source.kind: source for sources in self.splits.values() for source in sources}
        if len(kinds) != 1:
            found = " and ".join(map(str, kinds.values())) or "no files"
            raise NewfoundError(f"{self.name}: lists {found}; a dataset holds either point clouds or rasters")
        return next(iter(kinds))

    @property
    def paths(self) -> list[Path]:
        return [Path(self.name), *(path for sources in self.splits.values() for s in sources for path in s.paths)]

    def split(self, *names: str) -> Sequence[Source]:
        """The first of these splits that the dataset has."""
        for name in names:
            if name not in SPLITS:
                raise not_one_of("split", name, SPLITS)
            if name in self.splits:
                return self.splits[name]
        if self.is_folder:
            return self.splits["train"]
        raise NewfoundError(f"{self.name}: has no [[{names[0]}]]; add one (it has: {', '.join(self.splits)})")

    def named_as(self, known: Sequence[Class]) -> Dataset:
        """A folder has codes and no names of its own, so a model's names apply to it."""
        if not self.is_folder:
            return self
        codes = {code for item in known for code in (item.code, *item.codes)}
        names = {plain(item.name) for item in known}
        rest = [item for item in self.classes if item.code not in codes and item.name not in names]
        return replace(self, classes=(*known, *rest))


def _from_las(path: Path) -> Dataset:
    if not path.exists():
        raise NewfoundError(f"{path}: no such file; check the path")
    paths = in_folder(path, lambda file: file.suffix.lower() in LAS_SUFFIXES) if path.is_dir() else [path]
    if not paths:
        raise NewfoundError(f"{path}: holds no LAS or LAZ file; for other data, write a dataset file")
    names = {code: name for name, code in ASPRS.items()}
    table = {names.get(code, f"class_{code}"): code for code in range(UNKNOWN) if code not in ASPRS_UNLABELLED}
    sources = [Source(name, (file,)) for name, file in zip(relative_names(paths), paths, strict=True)]
    return Dataset(str(path), parse_classes(table), {"train": sources}, is_folder=True)


def _from_file(path: Path) -> Dataset:
    table = read_toml(path)
    for split in SPLITS:
        if isinstance(table.get(split), dict):  # [train] for [[train]]
            table[split] = [table[split]]
    parsed = _File.parse(table, path)
    try:
        if misplaced := [key for key in ("exhaustive", "crs") if key in parsed.classes]:
            raise NewfoundError(f"`{misplaced[0]}` stands under [classes]; move it to the top of the file")
        if len({plain(name) for name in parsed.classes}) < len(parsed.classes):
            raise NewfoundError("two classes have the same name but for case or spaces; rename one")
        classes = parse_classes(parsed.classes)
        splits = {
            split: entry_sources(entries, parsed, classes, path.parent)
            for split in SPLITS
            if (entries := getattr(parsed, split))
        }
        if not splits:
            raise NewfoundError("lists no files; add a [[train]], [[test]] or [[predict]] entry with `files`")
        _check_apart(splits)
        classes = with_white_as_class(classes, [source for sources in splits.values() for source in sources])
    except NewfoundError as error:
        raise NewfoundError(f"{path}: {error}") from error
    return Dataset(str(path), classes, splits, parsed.exhaustive)


def _check_apart(splits: Mapping[str, Sequence[Source]]) -> None:
    """A threshold set on training data would flag far too much elsewhere."""
    training = {source.files[0].resolve() for source in splits.get("train", ())}
    for source in splits.get("val", ()):
        if source.files[0].resolve() in training:
            raise NewfoundError(f"{source} is in both [[train]] and [[val]]; keep them apart, or leave [[val]] out")
