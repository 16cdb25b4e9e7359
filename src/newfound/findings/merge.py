"""Merges new findings into `findings.gpkg`, keeping every decision, column and layer that it already has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import shapely

from newfound.core.source import Source
from newfound.findings.frames import to_layer
from newfound.findings.inputs import Input, register
from newfound.findings.notes import open_notes
from newfound.findings.objects import Found
from newfound.findings.store import COLUMNS, Finding, InputRow, Store, create_findings, open_findings

_SAME_OBJECT = 0.5  # the overlap, as IoU in plan and in height, at which a finding takes over an earlier one
_MEASURED = ("score", "size", "z_min", "z_max", "closest_class", "group")


def write_findings(path: Path, inputs: Sequence[Input], findings: Sequence[Found], facts: dict[str, Any]) -> int:
    """Returns how many earlier decisions matched no finding, and were kept as they were."""
    crs = next((item.extent.crs for item in inputs if item.extent.crs), None)
    if not path.exists():
        create_findings(path, crs)
    with open_findings(path, write=True) as store:
        store.upgrade()
        if crs and not store.about()["crs"]:
            store.set_crs(crs)
        before = store.about()
        store.forget_notes()
        rows = {item.source: register(store, item, path.parent) for item in inputs}
        outlines = [to_layer(rows[found.source], before["crs"], found.outline) for found in findings]

        earlier = store.findings()
        decided = [finding for finding in earlier if _is_decided(finding)]
        store.remove(finding["fid"] for finding in earlier if not _is_decided(finding))
        matches = _match(store, decided, findings, outlines, rows)

        next_id, numbered = before.get("next_id", 1), {}
        for place, (found, outline) in enumerate(zip(findings, outlines, strict=True)):
            if place in matches:
                number, fid = matches[place]["id"], matches[place]["fid"]
                store.remove_members(number)
            else:
                number, fid, next_id = next_id, store.add(next_id), next_id + 1
            measured = {name: getattr(found, name) for name in _MEASURED}
            store.update(fid, measured | {"geom": outline, "file": rows[found.source].name})
            numbered[number] = found
        _copy_members(store, numbered, rows, {item.source: item.notes for item in inputs})

        matched = {finding["fid"] for finding in matches.values()}
        kept = [finding for finding in decided if finding["fid"] not in matched]
        _regroup(store, kept, after=max((found.group for found in findings), default=0))
        store.update_extent()
        store.forget_history()
        store.set_about(facts | {"next_id": next_id})
    return len(kept)


def _is_decided(finding: Finding) -> bool:
    """Whether it has a label, or anything in a column that the user added."""
    typed = finding.keys() - {"fid", "geom", *COLUMNS} | {"label"}
    return any(finding[name] is not None and str(finding[name]).strip() for name in typed)


def _match(
    store: Store,
    decided: list[Finding],
    findings: Sequence[Found],
    outlines: list[shapely.Geometry],
    rows: dict[Source, InputRow],
) -> dict[int, Finding]:
    """By the place of each new finding that is an earlier decided one, that one."""
    tree, pairs = shapely.STRtree(outlines), []
    for old in (old for old in decided if old["geom"] is not None and old["id"] is not None):
        shape = shapely.make_valid(old["geom"])
        inputs = {piece["input"] for piece in store.pieces_of(old["id"])}
        for place in tree.query(shape, "intersects").tolist():
            found, row = findings[place], rows[findings[place].source]
            shared = shape.intersection(outlines[place]).area
            in_plan = shared / (shape.area + outlines[place].area - shared)
            overlap = min(in_plan, _overlap_in_height(found, old, slack=row.step[2]))
            if overlap >= _SAME_OBJECT and (row.id in inputs or row.name == old["file"]):
                pairs.append((overlap, place, old))
    matches: dict[int, Finding] = {}
    taken = set()
    for _, place, old in sorted(pairs, key=lambda pair: pair[:2], reverse=True):
        if place not in matches and old["id"] not in taken:
            matches[place] = old
            taken.add(old["id"])
    return matches


def _overlap_in_height(found: Found, old: Finding, slack: float) -> float:
    """Twice the IoU of the two ranges of height, since a few points can stretch one."""
    if found.z_min is None or found.z_max is None or old["z_min"] is None or old["z_max"] is None:
        return 1.0
    lows, highs = (found.z_min - slack, old["z_min"] - slack), (found.z_max + slack, old["z_max"] + slack)
    return 2 * (min(highs) - max(lows)) / (max(highs) - min(lows))


def _regroup(store: Store, kept: list[Finding], after: int) -> None:
    """Kept findings stay together, in groups that no new finding is in."""
    groups: dict[int, int] = {}
    for finding in kept:
        store.update(finding["fid"], {"group": groups.setdefault(finding["group"], after + len(groups) + 1)})


def _copy_members(
    store: Store, findings: dict[int, Found], rows: dict[Source, InputRow], notes_of: dict[Source, Path]
) -> None:
    owners: dict[Source, dict[tuple[int, int], int]] = {}
    for number, found in findings.items():
        for piece in found.pieces:
            owners.setdefault(piece.source, {})[piece.tile, piece.number] = number
    for source, owner in owners.items():
        with open_notes(notes_of[source]) as notes:
            for tile, piece_number, runs in notes.members():
                if (tile, piece_number) in owner:
                    store.add_members(owner[tile, piece_number], rows[source], tile, piece_number, runs)
