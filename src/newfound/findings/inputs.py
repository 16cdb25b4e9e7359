"""The inputs that findings were made from: where each is, how it was read, and where it lies in the layer."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from newfound.core.extent import Extent
from newfound.core.files import encoded, relative_path
from newfound.core.identity import content
from newfound.core.source import Source
from newfound.findings.notes import open_notes
from newfound.findings.store import InputRow, Store

_FARTHEST_LOCAL = 1000  # a scan in its own frame lies within this many units of the origin, and a map far beyond
_MOST_OVERLAP = 0.25  # of two such scans that are laid out where they are; more, and they are different places
_SAMPLED_BYTES = 1 << 16


@dataclass
class Input:
    source: Source
    extent: Extent
    notes: Path
    content: str  # changes when its points or pixels are no longer the ones that members number


def stored_source(row: InputRow, folder: Path) -> Source:
    paths = row.locate(folder)
    files, height = (paths[:-1], paths[-1]) if row.has_height else (paths, None)
    options: dict[str, Any] = row.options or {"upright": False}  # format 1 numbered a photo's pixels as stored
    return Source(row.name, tuple(files), height, **options)


def is_unchanged(source: Source, row: InputRow) -> bool:
    return row.content == (content(source) if row.options else _content_in_format_1(source))


def _content_in_format_1(source: Source) -> str:
    total = hashlib.sha256()
    for path in source.paths:
        size = path.stat().st_size
        with path.open("rb") as stream:
            for place in range(8):
                stream.seek(max(size - _SAMPLED_BYTES, 0) * place // 7)
                total.update(stream.read(_SAMPLED_BYTES) + str(size).encode())
    return total.hexdigest()[:16]


def register(store: Store, item: Input, folder: Path) -> InputRow:
    """Write the input's row, in place of an earlier one for the same file, and return it."""
    source, extent = item.source, item.extent
    with open_notes(item.notes) as notes:
        bounds = notes.bounds()
    earlier, shift = _earlier_row(store, item, folder), [0.0, 0.0]
    if not _has_real_coordinates(extent, bounds):
        shift = list(earlier.shift) if earlier else _place_aside(store.boxes_without_crs(), extent, bounds)
    elif earlier and any(earlier.shift):
        _move_back(store, earlier)
    row = InputRow(
        id=earlier.id if earlier else None,
        name=encoded(source.name).decode(),
        paths=[(str(path.resolve()), relative_path(path, folder)) for path in source.paths],
        has_height=bool(source.height),
        content=item.content,
        crs=extent.crs,
        step=extent.step,
        bounds=bounds,
        shift=shift,
        notes=item.notes.name,
        options={"crs": source.crs, "nodata": source.nodata},
    )
    store.save_input(row)
    return row


def _earlier_row(store: Store, item: Input, folder: Path) -> InputRow | None:
    """The same content in the same file, or in one that has gone. Its members must still number the same pixels."""
    contents = [item.content]
    if not item.extent.is_turned and store.has_inputs_of_format_1():
        contents.append(_content_in_format_1(item.source))
    for row in store.inputs("content", contents):
        path = row.locate(folder)[0]
        if not path.exists() or path.samefile(item.source.files[0]):
            return row
    return None


def _has_real_coordinates(extent: Extent, bounds: list[float]) -> bool:
    return bool(extent.crs) or (extent.has_coordinates and np.abs(bounds).max() > _FARTHEST_LOCAL)


def _place_aside(boxes: np.ndarray, extent: Extent, bounds: list[float]) -> list[float]:
    """The shift that puts a photo, or a scan in its own frame, to the right of those that it would cover."""
    own, shapes = shapely.box(*bounds), shapely.box(*boxes.T)
    shared = shapely.area(shapely.intersection(shapes, own))
    covered = shared > _MOST_OVERLAP * extent.has_coordinates * np.minimum(shapely.area(shapes), own.area)
    if not covered.any():
        return [0.0, 0.0]
    top = boxes[covered][0, 3]
    in_row = (boxes[:, 1] < top) & (boxes[:, 3] > top - (bounds[3] - bounds[1]))
    gap = max(0.05 * (bounds[2] - bounds[0]), 10 * extent.step[0])
    return [boxes[in_row | covered, 2].max() + gap - bounds[0], top - bounds[3]]


def _move_back(store: Store, row: InputRow) -> None:
    """Format 1 moved every input without a coordinate system, and a given system can place one that was moved."""
    own = store.findings_by_input().get(row.id, set())
    for finding in store.findings():
        if finding["id"] in own:
            store.update(finding["fid"], {"geom": shapely.transform(finding["geom"], lambda xy: xy - row.shift)})
