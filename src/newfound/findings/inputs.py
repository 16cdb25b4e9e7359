"""The inputs that findings were made from: where each is, how it was read, and where it lies in the layer."""

import hashlib
import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from newfound.core.extent import Extent
from newfound.core.files import encoded, relative_path
from newfound.core.identity import content
from newfound.core.source import Source
from newfound.findings.decisions import about, geometry, geometry_blob, locate
from newfound.findings.notes import read_notes

_FARTHEST_LOCAL = 1000  # a scan in its own frame lies within this many units of the origin, and a map far beyond
_MOST_OVERLAP = 0.25  # of two such scans that are laid out where they are; more, and they are different places
_SAMPLED_BYTES = 1 << 16


@dataclass
class Input:
    source: Source
    extent: Extent
    notes: Path
    content: str  # changes when its points or pixels are no longer the ones that members number


def upgrade(db: sqlite3.Connection) -> None:
    """Format 1 did not store how its inputs were read. Its rows stay without, which marks them."""
    if about(db)["format"] == 1:
        db.execute("ALTER TABLE newfound_inputs ADD COLUMN options")


def stored_source(row: sqlite3.Row, folder: Path) -> Source:
    paths, stored = locate(row, folder), dict(row).get("options")
    options = json.loads(stored) if stored else {"upright": False}  # format 1 numbered a photo's pixels as stored
    files, height = (paths[:-1], paths[-1]) if row["has_height"] else (paths, None)
    return Source(row["name"], tuple(files), height, **options)


def is_unchanged(source: Source, row: sqlite3.Row) -> bool:
    return row["content"] == (content(source) if dict(row).get("options") else _content_in_format_1(source))


def _content_in_format_1(source: Source) -> str:
    total = hashlib.sha256()
    for path in source.paths:
        size = path.stat().st_size
        with path.open("rb") as stream:
            for place in range(8):
                stream.seek(max(size - _SAMPLED_BYTES, 0) * place // 7)
                total.update(stream.read(_SAMPLED_BYTES) + str(size).encode())
    return total.hexdigest()[:16]


def register(db: sqlite3.Connection, item: Input, folder: Path) -> sqlite3.Row:
    """Write the input's row, in place of an earlier one for the same file, and return it."""
    source, extent = item.source, item.extent
    with read_notes(item.notes) as notes:
        bounds = list(notes.execute("SELECT min(west), min(south), max(east), max(north) FROM tiles").fetchone())
    bounds = [0.0] * 4 if bounds[0] is None else bounds
    earlier, shift = _earlier_row(db, item, folder), [0.0, 0.0]
    if _has_real_coordinates(extent, bounds):
        if earlier:
            _move_back(db, earlier)
    else:
        shift = json.loads(earlier["shift"]) if earlier else _place_aside(db, extent, bounds)

    paths = [(str(path.resolve()), relative_path(path, folder)) for path in source.paths]
    options = {"crs": source.crs, "nodata": source.nodata}
    values = {"id": earlier and earlier["id"], "name": encoded(source.name).decode(), "notes": item.notes.name}
    values |= {"has_height": bool(source.height), "content": item.content, "crs": extent.crs}
    as_json = {"paths": paths, "step": extent.step, "bounds": bounds, "shift": shift, "options": options}
    values |= {name: json.dumps(value) for name, value in as_json.items()}
    slots = ", ".join("?" * len(values))
    cursor = db.execute(f"REPLACE INTO newfound_inputs ({', '.join(values)}) VALUES ({slots})", list(values.values()))
    return db.execute("SELECT * FROM newfound_inputs WHERE id = ?", [cursor.lastrowid]).fetchone()


def _earlier_row(db: sqlite3.Connection, item: Input, folder: Path) -> sqlite3.Row | None:
    """The same content in the same file, or in one that has gone. Its members must still number the same pixels."""
    contents = [item.content]
    if not item.extent.is_turned and db.execute("SELECT 1 FROM newfound_inputs WHERE options IS NULL").fetchone():
        contents.append(_content_in_format_1(item.source))
    rows = db.execute("SELECT * FROM newfound_inputs WHERE content IN (?, ?)", [contents[0], contents[-1]])
    for row in rows.fetchall():
        path = locate(row, folder)[0]
        if not path.exists() or path.samefile(item.source.files[0]):
            return row
    return None


def _has_real_coordinates(extent: Extent, bounds: list[float]) -> bool:
    return bool(extent.crs) or (extent.has_coordinates and np.abs(bounds).max() > _FARTHEST_LOCAL)


def _place_aside(db: sqlite3.Connection, extent: Extent, bounds: list[float]) -> list[float]:
    """The shift that puts a photo, or a scan in its own frame, to the right of those that it would cover."""
    others = db.execute("SELECT bounds, shift FROM newfound_inputs WHERE crs IS NULL").fetchall()
    boxes = np.array([np.add(json.loads(box), json.loads(moved) * 2) for box, moved in others]).reshape(-1, 4)
    own, shapes = shapely.box(*bounds), shapely.box(*boxes.T)
    shared = shapely.area(shapely.intersection(shapes, own))
    covered = shared > _MOST_OVERLAP * extent.has_coordinates * np.minimum(shapely.area(shapes), own.area)
    if not covered.any():
        return [0.0, 0.0]
    top = boxes[covered][0, 3]
    in_row = (boxes[:, 1] < top) & (boxes[:, 3] > top - (bounds[3] - bounds[1]))
    gap = max(0.05 * (bounds[2] - bounds[0]), 10 * extent.step[0])
    return [boxes[in_row | covered, 2].max() + gap - bounds[0], top - bounds[3]]


def _move_back(db: sqlite3.Connection, row: sqlite3.Row) -> None:
    """Format 1 moved every input without a coordinate system, and a given system can place one that was moved."""
    shift = np.array(json.loads(row["shift"]))
    owned = "SELECT fid, geom FROM findings WHERE id IN (SELECT finding FROM newfound_members WHERE input = ?)"
    for fid, blob in db.execute(f"{owned} AND geom IS NOT NULL", [row["id"]]).fetchall() if shift.any() else ():
        moved = shapely.transform(geometry(blob), lambda points: points - shift)
        system = int.from_bytes(blob[4:8], "little" if blob[3] & 1 else "big", signed=True)
        db.execute("UPDATE findings SET geom = ? WHERE fid = ?", [geometry_blob(moved, system), fid])
