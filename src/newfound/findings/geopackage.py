"""Writes findings into `findings.gpkg`, keeping every decision, column and layer that it already has."""

import io
import json
import sqlite3
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from newfound.core.files import atomic
from newfound.core.source import Source
from newfound.findings.decisions import FORMAT_VERSION, about, geometry, geometry_blob, open_findings
from newfound.findings.frames import to_layer
from newfound.findings.inputs import Input, register, upgrade
from newfound.findings.notes import read_notes

_FIELDS = {"id": int, "file": object, "score": float, "size": float, "z_min": float, "z_max": float}
_FIELDS |= {"closest_class": object, "group": int, "label": object}
_TABLES = """
CREATE TABLE newfound_about (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE newfound_inputs (
    id INTEGER PRIMARY KEY, name, paths, has_height, content, crs, step, bounds, shift, notes, options
);
CREATE TABLE newfound_members (finding, input, notes, tile, piece, runs BLOB);
CREATE INDEX newfound_members_by_finding ON newfound_members (finding);
CREATE TABLE newfound_history (id INTEGER PRIMARY KEY, changes);
"""
_OWN_SYSTEM = 200_000  # a number for a coordinate system without an EPSG code
_SAME_OBJECT = 0.5  # the overlap, as IoU in plan and in height, at which a finding takes over an earlier one


@dataclass
class Piece:
    source: Source
    notes: Path
    tile: int
    number: int


@dataclass
class Found:
    source: Source  # that holds most of it
    outline: shapely.Geometry  # in that input's coordinates
    score: float
    size: float
    z_min: float | None
    z_max: float | None
    closest_class: str
    pieces: list[Piece]
    group: int = 0


def write_findings(path: Path, inputs: Sequence[Input], findings: Sequence[Found], facts: dict[str, Any]) -> int:
    """Returns how many earlier decisions matched no finding, and were kept as they were."""
    crs = next((item.extent.crs for item in inputs if item.extent.crs), None)
    if not path.exists():
        _create(path, crs)
    with open_findings(path, write=True) as db:
        upgrade(db)
        if crs and not about(db)["crs"]:
            _set_crs(db, crs)
        before = about(db)
        system = db.execute("SELECT srs_id FROM gpkg_geometry_columns WHERE table_name = 'findings'").fetchone()[0]
        db.execute("UPDATE newfound_inputs SET notes = NULL")
        rows = {item.source: register(db, item, path.parent) for item in inputs}
        outlines = [to_layer(rows[found.source], before["crs"], found.outline) for found in findings]
        decided = _drop_undecided(db)
        heirs = _match(db, decided, findings, outlines, rows)
        next_id = before.get("next_id", 1)
        for place, (found, outline) in enumerate(zip(findings, outlines, strict=True)):
            number = heirs.get(place, next_id)
            if place not in heirs:
                db.execute("INSERT INTO findings (id, label) VALUES (?, '')", [number])
                next_id += 1
            values = {name: getattr(found, name) for name in _FIELDS if name not in ("id", "file", "label")}
            values |= {"geom": geometry_blob(outline, system), "file": rows[found.source]["name"]}
            columns = ", ".join(f'"{name}" = ?' for name in values)
            db.execute(f"UPDATE findings SET {columns} WHERE id = ?", [*values.values(), number])
            db.execute("DELETE FROM newfound_members WHERE finding = ?", [number])
            heirs[place] = number
        _copy_members(db, {heirs[place]: found for place, found in enumerate(findings)}, rows)

        kept = {row["id"] for row in decided} - set(heirs.values())
        groups: dict[int, int] = {}
        last = max((found.group for found in findings), default=0)
        for row in (row for row in decided if row["id"] in kept):
            db.execute(
                'UPDATE findings SET "group" = ? WHERE id = ?',
                [groups.setdefault(row["group"], last + len(groups) + 1), row["id"]],
            )
        extent = shapely.total_bounds(
            [geometry(blob) for (blob,) in db.execute("SELECT geom FROM findings") if blob] or [None]
        )
        db.execute(
            "UPDATE gpkg_contents SET min_x = ?, min_y = ?, max_x = ?, max_y = ? WHERE table_name = 'findings'",
            extent.tolist(),
        )
        db.execute("DELETE FROM newfound_history")
        stored = facts | {"next_id": next_id, "format": FORMAT_VERSION}
        db.executemany(
            "REPLACE INTO newfound_about VALUES (?, ?)", [(key, json.dumps(value)) for key, value in stored.items()]
        )
    return len(kept)


def _create(path: Path, crs: str | None) -> None:
    import pyogrio.raw

    with atomic(path) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        columns: list[np.ndarray] = [np.empty(0, kind) for kind in _FIELDS.values()]
        options = {
            "layer": "findings",
            "driver": "GPKG",
            "geometry_type": "Polygon",
            "dataset_options": {"VERSION": "1.2"},
        }
        # Made in memory, since GDAL neither reports a full disk clearly nor takes every folder's name.
        pyogrio.raw.write(empty := io.BytesIO(), np.empty(0, object), columns, list(_FIELDS), crs=crs, **options)
        with closing(sqlite3.connect(":memory:")) as db:
            db.deserialize(empty.getvalue())
            db.executescript(_TABLES + "CREATE INDEX newfound_by_id ON findings (id);")
            db.executemany(
                "INSERT INTO newfound_about VALUES (?, ?)", [("format", str(FORMAT_VERSION)), ("crs", json.dumps(crs))]
            )
            db.commit()
            partial.write_bytes(db.serialize())


def _set_crs(db: sqlite3.Connection, wkt: str) -> None:
    """For a layer that had none until now. Its findings keep their coordinates."""
    import pyproj

    crs = pyproj.CRS(wkt)
    number = crs.to_epsg(min_confidence=100) or _OWN_SYSTEM
    db.execute(
        "INSERT OR IGNORE INTO gpkg_spatial_ref_sys (srs_name, srs_id, organization, organization_coordsys_id, "
        "definition) VALUES (?, ?, ?, ?, ?)",
        [crs.name, number, "NONE" if number == _OWN_SYSTEM else "EPSG", number, crs.to_wkt("WKT1_GDAL") or wkt],
    )
    for table in ("gpkg_contents", "gpkg_geometry_columns"):
        db.execute(f"UPDATE {table} SET srs_id = ? WHERE table_name = 'findings'", [number])
    for fid, blob in db.execute("SELECT fid, geom FROM findings WHERE geom IS NOT NULL").fetchall():
        db.execute("UPDATE findings SET geom = ? WHERE fid = ?", [geometry_blob(geometry(blob), number), fid])
    db.execute("REPLACE INTO newfound_about VALUES ('crs', ?)", [json.dumps(wkt)])


def _drop_undecided(db: sqlite3.Connection) -> list[sqlite3.Row]:
    """Returns the rest: those with a label, or with anything in a column that the user added."""
    decided = []
    for row in db.execute("SELECT * FROM findings").fetchall():
        if any(str(row[name] or "").strip() for name in {*row.keys()} - {"fid", "geom", *_FIELDS} | {"label"}):
            decided.append(row)
        else:
            db.execute("DELETE FROM findings WHERE fid = ?", [row["fid"]])
    db.execute("DELETE FROM newfound_members WHERE finding NOT IN (SELECT id FROM findings WHERE id IS NOT NULL)")
    return decided


def _match(
    db: sqlite3.Connection,
    decided: list[sqlite3.Row],
    findings: Sequence[Found],
    outlines: list,
    rows: dict[Source, sqlite3.Row],
) -> dict[int, int]:
    """For each new finding that is an earlier decided one, that one's id."""
    tree, pairs = shapely.STRtree(outlines), []
    for row in (row for row in decided if row["geom"] and row["id"] is not None):
        old = shapely.make_valid(geometry(row["geom"]))
        inputs = {
            number for (number,) in db.execute("SELECT input FROM newfound_members WHERE finding = ?", [row["id"]])
        }
        for place in tree.query(old, "intersects").tolist():
            found, shared = findings[place], old.intersection(outlines[place]).area
            overlap = shared / (old.area + outlines[place].area - shared)
            if found.z_min is not None and row["z_min"] is not None and row["z_max"] is not None:
                slack = json.loads(rows[found.source]["step"])[2]
                lows, highs = ((found.z_min - slack, row["z_min"] - slack), (found.z_max + slack, row["z_max"] + slack))
                overlap = min(overlap, 2 * (min(highs) - max(lows)) / (max(highs) - min(lows)))
            if overlap >= _SAME_OBJECT and (
                rows[found.source]["id"] in inputs or rows[found.source]["name"] == row["file"]
            ):
                pairs.append((overlap, place, row["id"]))
    heirs: dict[int, int] = {}
    taken = set()
    for _, place, number in sorted(pairs, reverse=True):
        if place not in heirs and number not in taken:
            heirs[place] = number
            taken.add(number)
    return heirs


def _copy_members(db: sqlite3.Connection, findings: dict[int, Found], rows: dict[Source, sqlite3.Row]) -> None:
    owners: dict[Path, dict[tuple[int, int], tuple[int, int]]] = {}
    for number, found in findings.items():
        for piece in found.pieces:
            owners.setdefault(piece.notes, {})[piece.tile, piece.number] = number, rows[piece.source]["id"]
    for path, own in owners.items():
        with read_notes(path) as notes:
            pieces = notes.execute("SELECT tile, number, members FROM pieces")
            wanted = (
                (*own[tile, number], path.name, tile, number, runs)
                for tile, number, runs in pieces
                if (tile, number) in own
            )
            db.executemany("INSERT INTO newfound_members VALUES (?, ?, ?, ?, ?, ?)", wanted)
