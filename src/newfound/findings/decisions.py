"""Reading and changing `findings.gpkg` as the SQLite file that it is, one transaction at a time."""

import json
import sqlite3
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import shapely

from newfound.core.errors import NewfoundError, one_line

FILE_NAME = "findings.gpkg"
FORMAT_VERSION = 2
DISMISSED = "dismissed"
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)


def geometry(blob: bytes) -> shapely.Geometry:
    """From a GeoPackage's own encoding: a header, an optional envelope, and WKB."""
    return shapely.from_wkb(blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :])


def geometry_blob(shape: shapely.Geometry, system: int) -> bytes:
    return struct.pack("<2sBBi", b"GP", 0, 1, system) + shape.wkb


@contextmanager
def open_findings(path: Path, write: bool = False) -> Iterator[sqlite3.Connection]:
    """One transaction, on disk when the block ends."""
    if not path.is_file():
        raise NewfoundError(f"{path}: no such file; run `newfound discover` with --out {path.parent} first")
    try:
        with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            # The triggers that keep the spatial index call these.
            db.create_function("ST_IsEmpty", 1, lambda blob: blob and geometry(blob).is_empty)
            for place, name in enumerate(("MinX", "MinY", "MaxX", "MaxY")):
                db.create_function(f"ST_{name}", 1, lambda blob, place=place: geometry(blob).bounds[place])
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if about(db).get("format", FORMAT_VERSION) > FORMAT_VERSION:
                raise NewfoundError(f"{path}: was written by a newer release; upgrade newfound")
            yield db
            db.execute("COMMIT")
    except sqlite3.Error as error:
        raise NewfoundError(
            f"{path}: cannot be used as findings ({one_line(error)}); check the disk, close programs that edit it, "
            "and edit the file itself, not an export of it"
        ) from error


def about(db: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in db.execute("SELECT key, value FROM newfound_about")}


def decide(db: sqlite3.Connection, ids: Sequence[int], column: str, value: str | int) -> list[list]:
    """Set the `label` or the `group` of some findings, and remember how to undo it. Returns the changes."""
    assert column in ("label", "group")
    rows = db.execute(
        f'SELECT id, "{column}" FROM findings WHERE id IN (SELECT value FROM json_each(?))', [json.dumps(ids)]
    )
    before = [[number, column, old] for number, old in rows if old != value]
    if before:
        db.execute("INSERT INTO newfound_history (changes) VALUES (?)", [json.dumps(before)])
    return _apply(db, [[number, column, value] for number, _, _ in before])


def separate(db: sqlite3.Connection, ids: Sequence[int]) -> list[list]:
    return decide(db, ids, "group", db.execute('SELECT coalesce(max("group"), 0) + 1 FROM findings').fetchone()[0])


def undo(db: sqlite3.Connection) -> list[list]:
    last = db.execute("SELECT id, changes FROM newfound_history ORDER BY id DESC LIMIT 1").fetchone()
    if last is None:
        return []
    db.execute("DELETE FROM newfound_history WHERE id = ?", [last["id"]])
    return _apply(db, json.loads(last["changes"]))


def _apply(db: sqlite3.Connection, changes: list[list]) -> list[list]:
    for number, column, value in changes:
        db.execute(
            f'UPDATE findings SET "{"label" if column == "label" else "group"}" = ? WHERE id = ?', [value, number]
        )
    return changes


def locate(row: sqlite3.Row, folder: Path) -> list[Path]:
    """An input's files: where they were, or else where they were from the findings, if both have moved."""
    pairs = [(Path(whole), folder / relative) for whole, relative in json.loads(row["paths"])]
    return [beside if beside.exists() else whole for whole, beside in pairs]
