"""`findings.gpkg`, read and changed as the SQLite file that it is. All of its SQL is here."""

import io
import json
import sqlite3
import struct
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely

from newfound.core.errors import NewfoundError, one_line
from newfound.core.files import atomic

FILE_NAME = "findings.gpkg"
FORMAT_VERSION = 2
DISMISSED = "dismissed"
COLUMNS = {"id": int, "file": object, "score": float, "size": float, "z_min": float, "z_max": float}
COLUMNS |= {"closest_class": object, "group": int, "label": object}
_TABLES = """
CREATE TABLE newfound_about (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE newfound_inputs (
    id INTEGER PRIMARY KEY, name, paths, has_height, content, crs, step, bounds, shift, notes, options
);
CREATE TABLE newfound_members (finding, input, notes, tile, piece, runs BLOB);
CREATE INDEX newfound_members_by_finding ON newfound_members (finding);
CREATE TABLE newfound_history (id INTEGER PRIMARY KEY, changes);
CREATE INDEX newfound_by_id ON findings (id);
"""
_AS_JSON = ("paths", "step", "bounds", "shift", "options")  # of the columns of `newfound_inputs`
_OWN_SYSTEM = 200_000  # a number for a coordinate system without an EPSG code
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)  # by the envelope code in a geometry's header
_WAIT = 20  # seconds, for a GIS that is saving its edits

Finding = dict[str, Any]  # COLUMNS, the user's own columns, `fid`, and `geom` as a shape or None
Change = list[Any]  # a finding's id, a column, and its value


@dataclass
class InputRow:
    """An input that findings were made from."""

    id: int | None
    name: str
    paths: Sequence[Sequence[str]]  # for each file, its whole path and its path from the findings' folder
    has_height: bool  # whether the last file is a height raster
    content: str  # changes when its points or pixels are no longer the ones that members number
    crs: str | None
    step: Sequence[float]
    bounds: Sequence[float]
    shift: Sequence[float]  # from its coordinates to the layer's, if it has no coordinate system
    notes: str | None  # None if the last `discover` did not read it
    options: dict[str, Any] | None = None  # how it was read; format 1 did not store that

    def locate(self, folder: Path) -> list[Path]:
        """Its files: where they are from the findings' folder, since both may have moved, or else where they were."""
        return [folder / beside if (folder / beside).exists() else Path(whole) for whole, beside in self.paths]


class Store:
    """One transaction on the file."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.sql = connection

    # Facts about the whole file

    def about(self) -> dict[str, Any]:
        return {key: json.loads(value) for key, value in self.sql.execute("SELECT key, value FROM newfound_about")}

    def set_about(self, facts: Mapping[str, Any]) -> None:
        rows = [(key, json.dumps(value)) for key, value in facts.items()]
        self.sql.executemany("REPLACE INTO newfound_about VALUES (?, ?)", rows)

    def upgrade(self) -> None:
        if self.about()["format"] == 1:
            self.sql.execute("ALTER TABLE newfound_inputs ADD COLUMN options")
        self.set_about({"format": FORMAT_VERSION})

    def set_crs(self, wkt: str) -> None:
        """For a layer that had none until now. Its findings keep their coordinates."""
        import pyproj

        crs = pyproj.CRS(wkt)
        number = crs.to_epsg(min_confidence=100) or _OWN_SYSTEM
        self.sql.execute(
            "INSERT OR IGNORE INTO gpkg_spatial_ref_sys (srs_name, srs_id, organization, organization_coordsys_id, "
            "definition) VALUES (?, ?, ?, ?, ?)",
            [crs.name, number, "NONE" if number == _OWN_SYSTEM else "EPSG", number, crs.to_wkt("WKT1_GDAL") or wkt],
        )
        for table in ("gpkg_contents", "gpkg_geometry_columns"):
            self.sql.execute(f"UPDATE {table} SET srs_id = ? WHERE table_name = 'findings'", [number])
        for finding in self.findings():  # each geometry's header names the system too
            self.update(finding["fid"], {"geom": finding["geom"]})
        self.set_about({"crs": wkt})

    def update_extent(self) -> None:
        extent = shapely.total_bounds([finding["geom"] for finding in self.findings()] or [None])
        self.sql.execute(
            "UPDATE gpkg_contents SET min_x = ?, min_y = ?, max_x = ?, max_y = ? WHERE table_name = 'findings'",
            extent.tolist(),
        )

    # Findings. `fid` names a row; `id` names a finding, and a GIS may have copied it or left it empty.

    def findings(self) -> list[Finding]:
        rows = self.sql.execute("SELECT * FROM findings ORDER BY id, fid")
        return [dict(row) | {"geom": _shape(row["geom"]) if row["geom"] else None} for row in rows]

    def has_heights(self, number: int) -> bool:
        return bool(self.sql.execute("SELECT 1 FROM findings WHERE id = ? AND z_min IS NOT NULL", [number]).fetchone())

    def add(self, number: int) -> int:
        """An empty finding with this id. Returns its `fid`."""
        return self.sql.execute("INSERT INTO findings (id, label) VALUES (?, '')", [number]).lastrowid or 0

    def update(self, fid: int, values: Mapping[str, Any]) -> None:
        assert values.keys() <= {"geom", *COLUMNS}
        if values.get("geom") is not None:
            query = "SELECT srs_id FROM gpkg_geometry_columns WHERE table_name = 'findings'"
            values = {**values, "geom": _blob(values["geom"], self.sql.execute(query).fetchone()[0])}
        columns = ", ".join(f'"{name}" = ?' for name in values)
        self.sql.execute(f"UPDATE findings SET {columns} WHERE fid = ?", [*values.values(), fid])

    def remove(self, fids: Iterable[int]) -> None:
        """With the members of these and of any that were deleted in a GIS."""
        self.sql.executemany("DELETE FROM findings WHERE fid = ?", [[fid] for fid in fids])
        ids = "SELECT id FROM findings WHERE id IS NOT NULL"
        self.sql.execute(f"DELETE FROM newfound_members WHERE finding NOT IN ({ids})")

    # Decisions, which can be undone

    def decide(self, ids: Sequence[int], column: Literal["label", "group"], value: str | int) -> list[Change]:
        """Returns what changed."""
        chosen = "SELECT * FROM findings WHERE id IN (SELECT value FROM json_each(?))"
        rows = self.sql.execute(chosen, [json.dumps(ids)])
        before = [[row["id"], column, row[column]] for row in rows if row[column] != value]
        if before:
            self.sql.execute("INSERT INTO newfound_history (changes) VALUES (?)", [json.dumps(before)])
        return self._apply([[number, column, value] for number, _, _ in before])

    def separate(self, ids: Sequence[int]) -> list[Change]:
        (unused,) = self.sql.execute('SELECT coalesce(max("group"), 0) + 1 FROM findings').fetchone()
        return self.decide(ids, "group", unused)

    def undo(self) -> list[Change]:
        last = self.sql.execute("SELECT id, changes FROM newfound_history ORDER BY id DESC LIMIT 1").fetchone()
        if last is None:
            return []
        self.sql.execute("DELETE FROM newfound_history WHERE id = ?", [last["id"]])
        return self._apply(json.loads(last["changes"]))

    def forget_history(self) -> None:
        self.sql.execute("DELETE FROM newfound_history")

    def _apply(self, changes: list[Change]) -> list[Change]:
        for number, column, value in changes:
            name = "label" if column == "label" else "group"  # the history comes from the file, and is not trusted
            self.sql.execute(f'UPDATE findings SET "{name}" = ? WHERE id = ?', [value, number])
        return changes

    # Inputs

    def inputs(self, column: Literal["id", "content"] = "id", among: Sequence | None = None) -> list[InputRow]:
        """All of them, or those whose column holds one of some values."""
        chosen = f"?1 IS NULL OR {column} IN (SELECT value FROM json_each(?1))"
        values = None if among is None else json.dumps(among)
        rows = map(dict, self.sql.execute(f"SELECT * FROM newfound_inputs WHERE {chosen} ORDER BY id", [values]))
        return [InputRow(**row | {name: json.loads(row.get(name) or "null") for name in _AS_JSON}) for row in rows]

    def has_inputs_of_format_1(self) -> bool:
        return bool(self.sql.execute("SELECT 1 FROM newfound_inputs WHERE options IS NULL").fetchone())

    def boxes_without_crs(self) -> np.ndarray:
        """(inputs, 4): where those without a coordinate system lie in the layer."""
        rows = self.sql.execute("SELECT bounds, shift FROM newfound_inputs WHERE crs IS NULL")
        return np.array([np.add(json.loads(box), json.loads(shift) * 2) for box, shift in rows]).reshape(-1, 4)

    def save_input(self, row: InputRow) -> None:
        """In place of the one with its id. A new one is given an id."""
        values = {name: json.dumps(value) if name in _AS_JSON else value for name, value in asdict(row).items()}
        statement = f"REPLACE INTO newfound_inputs ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
        row.id = self.sql.execute(statement, list(values.values())).lastrowid

    def forget_notes(self) -> None:
        self.sql.execute("UPDATE newfound_inputs SET notes = NULL")

    def notes_in_system(self, crs: str | None) -> list[tuple[str, list[float]]]:
        """The notes and bounds of each input in a coordinate system."""
        rows = self.sql.execute("SELECT notes, bounds FROM newfound_inputs WHERE crs = ? AND notes IS NOT NULL", [crs])
        return [(notes, json.loads(bounds)) for notes, bounds in rows]

    def notes_in_use(self) -> set[str]:
        rows = self.sql.execute("SELECT notes FROM newfound_members UNION SELECT notes FROM newfound_inputs")
        return {name for (name,) in rows}

    # Members: the points or pixels of each piece of a finding

    def pieces_of(self, finding: int) -> list[sqlite3.Row]:
        query = "SELECT input, notes, tile, piece FROM newfound_members WHERE finding = ?"
        return self.sql.execute(query, [finding]).fetchall()

    def findings_by_input(self) -> dict[int | None, set[int]]:
        found: dict[int | None, set[int]] = {}
        for place, finding in self.sql.execute("SELECT DISTINCT input, finding FROM newfound_members"):
            found.setdefault(place, set()).add(finding)
        return found

    def members_in(self, row: InputRow) -> Iterator[tuple[int, bytes]]:
        """Each piece's finding and packed runs."""
        return self.sql.execute("SELECT finding, runs FROM newfound_members WHERE input = ?", [row.id])

    def remove_members(self, finding: int) -> None:
        self.sql.execute("DELETE FROM newfound_members WHERE finding = ?", [finding])

    def add_members(self, finding: int, row: InputRow, tile: int, piece: int, runs: bytes) -> None:
        values = [finding, row.id, row.notes, tile, piece, runs]
        self.sql.execute("INSERT INTO newfound_members VALUES (?, ?, ?, ?, ?, ?)", values)


@contextmanager
def open_findings(path: Path, write: bool = False) -> Iterator[Store]:
    """What was changed is on disk when the block ends."""
    if not path.is_file():
        raise NewfoundError(f"{path}: no such file; run `newfound discover` with --out {path.parent} first")
    try:
        with closing(sqlite3.connect(path, timeout=_WAIT, isolation_level=None)) as connection:
            connection.row_factory = sqlite3.Row
            # The triggers that keep the spatial index call these.
            connection.create_function("ST_IsEmpty", 1, lambda blob: blob and _shape(blob).is_empty)
            for place, name in enumerate(("MinX", "MinY", "MaxX", "MaxY")):
                connection.create_function(f"ST_{name}", 1, lambda blob, place=place: _shape(blob).bounds[place])
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            store = Store(connection)
            if store.about().get("format", FORMAT_VERSION) > FORMAT_VERSION:
                raise NewfoundError(f"{path}: was written by a newer release; upgrade newfound")
            yield store
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise NewfoundError(
            f"{path}: cannot be used as findings ({one_line(error)}); check the disk, close programs that edit it, "
            "and edit the file itself, not an export of it"
        ) from error


def create_findings(path: Path, crs: str | None) -> None:
    """Made in memory, since GDAL neither reports a full disk clearly nor takes every folder's name."""
    import pyogrio.raw

    empty = io.BytesIO()
    columns: list[np.ndarray] = [np.empty(0, kind) for kind in COLUMNS.values()]
    layer = {"layer": "findings", "driver": "GPKG", "geometry_type": "Polygon", "dataset_options": {"VERSION": "1.2"}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.raw.write(empty, np.empty(0, object), columns, list(COLUMNS), crs=crs, **layer)
    with atomic(path) as partial, closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(empty.getvalue())
        connection.executescript(_TABLES)
        Store(connection).set_about({"format": FORMAT_VERSION, "crs": crs})
        connection.commit()
        partial.write_bytes(connection.serialize())


def _shape(blob: bytes) -> shapely.Geometry:
    """From a GeoPackage's own encoding: a header, an optional envelope, and WKB."""
    return shapely.from_wkb(blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :])


def _blob(shape: shapely.Geometry, system: int) -> bytes:
    return struct.pack("<2sBBi", b"GP", 0, 1, system) + shape.wkb
