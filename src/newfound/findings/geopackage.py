"""Writes findings into `findings.gpkg`, keeping every decision, column and layer that it already has."""

import json
import os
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
from newfound.core.kind import Layout
from newfound.core.source import Source
from newfound.findings.decisions import FORMAT_VERSION, about, geometry, geometry_blob, locate, open_findings
from newfound.findings.frames import to_layer
from newfound.findings.notes import read_notes

_FIELDS = {"id": int, "file": object, "score": float, "size": float, "z_min": float, "z_max": float}
_FIELDS |= {"closest_class": object, "group": int, "label": object}
_TABLES = """
CREATE TABLE newfound_about (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE newfound_inputs (
    id INTEGER PRIMARY KEY, name, paths, has_height, content, crs, step, bounds, shift, notes
);
CREATE TABLE newfound_members (finding, input, notes, tile, piece, runs BLOB);
CREATE INDEX newfound_members_by_finding ON newfound_members (finding);
CREATE TABLE newfound_history (id INTEGER PRIMARY KEY, changes);
"""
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


@dataclass
class Input:
    source: Source
    layout: Layout
    notes: Path
    content: str  # changes when its points or pixels are no longer the ones that members number


def write_findings(path: Path, inputs: Sequence[Input], findings: Sequence[Found], facts: dict[str, Any]) -> int:
    """Returns how many earlier decisions matched no finding, and were kept as they were."""
    if not path.exists():
        _create(path, next((item.layout.crs for item in inputs if item.layout.crs), None))
    with open_findings(path, write=True) as db:
        before = about(db)
        system = db.execute("SELECT srs_id FROM gpkg_geometry_columns WHERE table_name = 'findings'").fetchone()[0]
        db.execute("UPDATE newfound_inputs SET notes = NULL")
        rows = {item.source: _register(db, item, before["crs"], path.parent) for item in inputs}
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
            values |= {"geom": geometry_blob(outline, system), "file": found.source.name}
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
        stored = facts | {"next_id": next_id}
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
        pyogrio.raw.write(partial, np.empty(0, object), columns, list(_FIELDS), crs=crs, **options)
        with closing(sqlite3.connect(partial)) as db, db:
            db.executescript(_TABLES + "CREATE INDEX newfound_by_id ON findings (id);")
            db.executemany(
                "INSERT INTO newfound_about VALUES (?, ?)", [("format", str(FORMAT_VERSION)), ("crs", json.dumps(crs))]
            )


def _register(db: sqlite3.Connection, item: Input, layer_crs: str | None, folder: Path) -> sqlite3.Row:
    """The input's row. One that has no place in the layer's coordinates is put to the right of the others."""
    source, layout = item.source, item.layout
    with read_notes(item.notes) as notes:
        bounds = list(notes.execute("SELECT min(west), min(south), max(east), max(north) FROM tiles").fetchone())
    bounds = [0.0] * 4 if bounds[0] is None else bounds
    known = db.execute("SELECT * FROM newfound_inputs WHERE content = ?", [item.content]).fetchall()
    row = next(
        (row for row in known if not (path := locate(row, folder)[0]).exists() or path.samefile(source.files[0])), None
    )
    number, shift, crs = row["id"] if row else None, [0.0, 0.0], layout.crs if layer_crs else None
    if row:
        shift = json.loads(row["shift"])
    elif crs is None and (
        others := db.execute("SELECT bounds, shift FROM newfound_inputs WHERE crs IS NULL").fetchall()
    ):
        boxes = np.array([np.add(json.loads(box), json.loads(moved) * 2) for box, moved in others])
        gap = max(0.05 * (bounds[2] - bounds[0]), 10 * layout.step[0])
        shift = [boxes[:, 2].max() + gap - bounds[0], boxes[0, 3] - bounds[3]]
    paths = [(str(path.resolve()), _relative(path, folder)) for path in source.paths]
    values = number, source.name, json.dumps(paths), bool(source.height), item.content, crs
    texts = map(json.dumps, (layout.step, bounds, shift))
    cursor = db.execute(
        f"REPLACE INTO newfound_inputs VALUES ({', '.join('?' * 10)})", [*values, *texts, item.notes.name]
    )
    return db.execute("SELECT * FROM newfound_inputs WHERE id = ?", [cursor.lastrowid]).fetchone()


def _relative(path: Path, folder: Path) -> str:
    path, folder = path.resolve(), folder.resolve()
    return os.path.relpath(path, folder) if path.anchor == folder.anchor else str(path)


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
            if overlap >= _SAME_OBJECT and (rows[found.source]["id"] in inputs or found.source.name == row["file"]):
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
