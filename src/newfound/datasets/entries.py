"""The entries of a dataset file's split, as sources."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat

from newfound.core.classes import Class, named_class, select
from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.georeference import parse_given
from newfound.core.isolation import run_isolated
from newfound.core.settings import Schema
from newfound.core.source import POINT_SUFFIXES, RASTER_SUFFIXES, VECTOR_SUFFIXES, LabelFile, Source, parse_nodata
from newfound.datasets.folders import relative_names, without_indexes
from newfound.datasets.pairing import pair, pair_labels
from newfound.datasets.patterns import Match, find


class Reading(Schema):
    """For files that do not state these. They stand at the top of the dataset file, or in an entry."""

    crs: str | int | None = None
    nodata: float | str | None = None


class Entry(Reading):
    files: str | list[str] | None = None
    bands: list[str] | None = None
    height: str | list[str] | None = None
    labels: str | list[str] | None = None
    attribute: str | None = None
    layer: str | None = None
    class_name: Annotated[str | None, Field(alias="class")] = None
    width: PositiveFloat | str | None = None
    background: str | None = None
    empty_tiles: bool = False


def entry_sources(entries: Sequence[Entry], defaults: Reading, classes: Sequence[Class], root: Path) -> list[Source]:
    """A file that several entries list is one source, with the labels of them all."""
    found: dict[Path, Source] = {}
    for entry in entries:
        for source in _sources(entry, defaults, classes, root):
            earlier = found.get(source.files[0])
            found[source.files[0]] = _joined(earlier, source) if earlier else source
    names = relative_names(list(found))
    return [replace(source, name=name) for source, name in zip(found.values(), names, strict=True)]


def _joined(first: Source, second: Source) -> Source:
    assert isinstance(first.labels, tuple) and isinstance(second.labels, tuple)
    given = {key: getattr(second, key) for key in ("height", "crs", "nodata", "background")}
    labels = tuple(dict.fromkeys((*first.labels, *second.labels)))
    return replace(first, labels=labels, **{key: value for key, value in given.items() if value is not None})


def _sources(entry: Entry, defaults: Reading, classes: Sequence[Class], root: Path) -> list[Source]:
    def matches(patterns: str | list[str], suffixes: tuple[str, ...]) -> list[Match]:
        listed = [patterns] if isinstance(patterns, str) else patterns
        return list({match.path: match for pattern in listed for match in find(pattern, root, suffixes)}.values())

    if bool(entry.files) == bool(entry.bands):
        raise NewfoundError("each entry needs either `files` or `bands`")
    crs = str(entry.crs or defaults.crs or "") or None
    if crs:
        parse_given(crs)
    nodata = parse_nodata(defaults.nodata if entry.nodata is None else entry.nodata)

    first, *bands = entry.bands or [""]
    files = matches(entry.files or first, POINT_SUFFIXES + RASTER_SUFFIXES)
    labels = matches(entry.labels or [], RASTER_SUFFIXES + VECTOR_SUFFIXES)
    heights = matches(entry.height or [], RASTER_SUFFIXES)
    beside = {match.path for match in (*labels, *heights)}  # "*.tif" also matches "*_mask.tif"
    own = set(without_indexes([match.path for match in files]))
    files = [match for match in files if match.path in own and match.path not in beside] or files

    nothing: list[tuple[Path, ...]] = [()] * len(files)
    stacks = [pair(files, matches(band, RASTER_SUFFIXES), "band", crs) for band in bands]
    tops = pair(files, heights, "height", crs) if heights else nothing
    label_files, background = _label_files(entry, files, labels, classes, crs)
    return [
        Source(
            "",
            (match.path, *(stack[place][0] for stack in stacks)),
            next(iter(tops[place]), None),
            label_files[place],
            crs=crs,
            nodata=nodata,
            background=background,
            has_no_objects=entry.empty_tiles,
        )
        for place, match in enumerate(files)
    ]


def _label_files(
    entry: Entry, files: list[Match], labels: list[Match], classes: Sequence[Class], crs: str | None
) -> tuple[list[tuple[LabelFile, ...]], str | None]:
    """Those of each image, and the class of what they leave empty."""

    def class_of(label: Path, image: Path) -> str | None:
        by_folder = named_class(label.parent.name, classes, but=image.parent.name)
        return named_class(label.stem, classes, but=image.stem) or by_folder

    def listed(name: str | None) -> str | None:
        return select([name], classes)[0].name if name else None

    only, background = listed(entry.class_name), listed(entry.background)
    if not labels:
        return [()] * len(files), background
    paired = pair_labels(files, labels, crs, entry.empty_tiles, lambda *both: bool(class_of(*both)))
    masks = {
        (path, match.path): class_of(path, match.path)
        for match, own in zip(files, paired, strict=True)
        for path in own
        if path.suffix.lower() not in VECTOR_SUFFIXES
    }
    # Masks are one to a class if each is named for a class, and not all for the same.
    is_by_class = not only and all(masks.values()) and len(set(masks.values())) > 1
    if masks and (is_by_class or only) and not background:
        background = next((item.name for item in classes if 0 in item.codes or "#000000" in item.colours), None)

    @cache
    def in_small_codes(name: str) -> bool:
        return _any_has_small_codes({path: None for (path, _), own in masks.items() if only or own == name})

    def label_file(path: Path, image: Path) -> LabelFile:
        guessed = masks.get((path, image)) if is_by_class else None
        name = only or guessed
        is_coded = name is not None and (path, image) in masks and in_small_codes(name)
        return LabelFile(path, entry.attribute, entry.layer, name, entry.width, bool(guessed), is_coded)

    return [
        tuple(label_file(path, match.path) for path in own) for match, own in zip(files, paired, strict=True)
    ], background


def _any_has_small_codes(masks: Collection[Path]) -> bool:
    """Of one class's masks. Among masks of 0 and 1, one of just 0 and 255 has only pixels to ignore."""
    if len(masks) < 2:
        return False
    from newfound.rasters.one_class_mask import has_small_codes

    with suppress(NewfoundError):  # the error is given when the mask is read
        return any(run_isolated(path, "a label raster", has_small_codes, path) for path in masks)
    return False


def with_white_as_class(classes: tuple[Class, ...], sources: Sequence[Source]) -> tuple[Class, ...]:
    """If every mask is black and white, and only one class could be the white, it gets the code 255.

    No single mask can tell: in one that has just 0 and 255, the 255 may mean "ignore".
    """
    labels = (label for source in sources if isinstance(source.labels, tuple) for label in source.labels)
    masks = [own.path for own in labels if not own.class_name and own.path.suffix.lower() not in VECTOR_SUFFIXES]
    drawn = [item for item in classes if 0 not in item.codes]
    if len(drawn) > 1 and len(named := {named_class(path.stem, drawn) for path in masks}) == 1:
        drawn = [item for item in drawn if item.name in named]
    if not masks or len(drawn) != 1 or any(255 in item.codes or item.colours for item in classes):
        return classes
    from newfound.rasters.masks import is_black_and_white

    verdicts: set[bool | None] = set()
    with suppress(NewfoundError):  # the error is given when the mask is read
        for path in dict.fromkeys(masks):
            verdicts.add(run_isolated(path, "a label raster", is_black_and_white, path))
            if False in verdicts:
                return classes
    if True not in verdicts:
        return classes
    (white,) = drawn
    warn(f"The masks hold only 0 and 255, so 255 is taken for {white.name}.")
    changed = white.model_copy(update={"codes": (*(white.codes or [white.code]), 255)})
    return tuple(changed if item is white else item for item in classes)
