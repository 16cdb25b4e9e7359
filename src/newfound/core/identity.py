"""Telling whether an input is still the same. Both ways cover every file that is read for it."""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from newfound.core.command import holding_warnings, remembered
from newfound.core.files import digest
from newfound.core.kind import KINDS
from newfound.core.side_files import GDAL_NOTES, content_digest
from newfound.core.source import LabelFile, Source


def fingerprint(source: Source) -> str:
    """Quick, from the files' places, sizes and dates, and the options of reading them. A copy has another."""
    files = [_stamps(source.kind, path) for path in source.paths]
    labels = source.labels if isinstance(source.labels, tuple) else ()
    options = [source.crs, source.nodata, source.background, [_label_options(item) for item in labels]]
    return digest(files, options, _array_digests(source))


def content(source: Source) -> str:
    """From every byte, so that it is the same wherever the input has been copied to."""
    parts = (part for path in source.paths for part in files_read(source.kind, path))
    found = (_content_digest(*_stamp(part)) for part in parts)
    return "sha256:" + digest(list(filter(None, found)), _array_digests(source))


def labelled_content(source: Source) -> str:
    """Of an input with its label files. Labels that were made from findings are no part of the file."""
    return content(replace(source, labels=()) if source.files and not isinstance(source.labels, tuple) else source)


@remembered()
def measurements(source: Source) -> str:
    """Of its positions or pixels, which stay the same when labels are corrected or the file is saved again."""
    with holding_warnings([]):  # they are given when it is read for the work
        return KINDS[source.kind].measurements_digest(source)


def identities(sources: Sequence[Source]) -> list[str]:
    """By which a model knows its training data again."""
    return [identify(source) for source in sources for identify in (labelled_content, measurements)]


@remembered()
def files_read(kind: str, path: Path) -> list[Path]:
    """The file itself, a mosaic's sources, and side files."""
    return list(dict.fromkeys([path, *KINDS[kind].further_files(path)]))


@remembered()  # a thousand tiles may share one mosaic of heights
def _stamps(kind: str, path: Path) -> str:
    parts = files_read(kind, path)
    # A GIS rewrites GDAL's side file just by showing a raster, so its date tells nothing.
    stamps = (content_digest(part) if part.name.lower().endswith(GDAL_NOTES) else _stamp(part) for part in parts)
    return digest(list(filter(None, stamps)))


def _stamp(path: Path) -> tuple[Path, tuple[int, ...]]:
    """Copying and unpacking keep the date of modification, but not the date of change."""
    status = path.stat() if path.exists() else None
    return path.resolve(), (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else ()


@lru_cache(maxsize=1 << 16)
def _content_digest(path: Path, stamp: tuple[int, ...]) -> str | None:
    return content_digest(path)


def _label_options(item: LabelFile) -> tuple:
    return astuple(replace(item, path=Path(), repair=None))


def _array_digests(source: Source) -> list[str]:
    arrays = [*(source.arrays or {}).values(), *([] if isinstance(source.labels, tuple) else [source.labels])]
    return [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
