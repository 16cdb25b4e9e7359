"""What the review page shows: the list of findings, maps, thumbnails, and a finding in its surroundings."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from newfound.core.classes import UNKNOWN_COLOUR
from newfound.core.errors import NewfoundError
from newfound.core.outputs import OUR_FOLDER
from newfound.evaluation.pictures import SCORE_STOPS, TopView, png
from newfound.findings.frames import to_layer
from newfound.findings.notes import Elements, Photo, open_notes
from newfound.findings.store import open_findings

_MOST_SHOWN = 250_000
_THUMBNAIL, _MAP = 128, 640
_PINK = np.array(list(bytes.fromhex(UNKNOWN_COLOUR[1:])))


def listing(path: Path) -> dict[str, Any]:
    with open_findings(path) as store:
        facts, rows = store.about(), store.findings()
        inputs = [
            {"id": row.id, "box": to_layer(row, facts["crs"], shapely.box(*row.bounds)).bounds}
            for row in store.inputs()
            if row.notes
        ]
    rows = [row for row in rows if row["id"] is not None and row["geom"] is not None]
    rows.sort(key=lambda row: -(row["score"] or 0))
    shown = ("id", "file", "score", "size", "z_min", "z_max", "closest_class", "group")
    findings = [
        {**{name: row[name] for name in shown}, "label": str(row["label"] or "").strip(), "box": row["geom"].bounds}
        for row in rows
    ]
    colours = {"stops": SCORE_STOPS.tolist(), "unknown": UNKNOWN_COLOUR}
    return facts | colours | {"folder": path.parent.resolve().name, "findings": findings, "inputs": inputs}


def _notes_path(path: Path, name: str) -> Path:
    notes = path.parent / OUR_FOLDER / Path(name).name
    if not notes.is_file():
        raise NewfoundError("there is no picture of this; run `newfound discover` again")
    return notes


@lru_cache(maxsize=24)
def _tile(notes: Path, tile: int) -> tuple[Elements, Photo | None]:
    with open_notes(notes) as noted:
        return noted.tile(tile)


def surroundings(path: Path, finding: int, most: int = _MOST_SHOWN, margin: float = 1.0) -> tuple[Elements, float]:
    """The elements in a square round a finding, measured in element widths from its middle, and how far apart they lie.

    `piece` is 1 on its members and 0 elsewhere.
    """
    with open_findings(path) as store:
        members = store.pieces_of(finding)
        if not members:
            raise NewfoundError("there is no such finding; reload the page")
        (main,) = store.inputs("id", [members[0]["input"]])
        beside = store.notes_in_system(main.crs)
    step = np.array(main.step)
    pieces: dict[tuple[Path, int], list[int]] = {}
    for row in members:
        pieces.setdefault((_notes_path(path, row["notes"]), row["tile"]), []).append(row["piece"])
    own = [(cells := _tile(*key)[0]).xyz[np.isin(cells.piece, numbers)] for key, numbers in pieces.items()]
    low, high = (np.min([xyz.min(axis=0) for xyz in own], axis=0), np.max([xyz.max(axis=0) for xyz in own], axis=0))
    middle, half = (low + high) / 2, ((high - low) / step)[:2].max() * (0.5 + 0.2 * margin) + 24 * margin
    square = shapely.box(*(middle - half * step)[:2], *(middle + half * step)[:2])

    files = {notes for notes, _ in pieces}
    for name, bounds in beside:  # adjacent inputs, but not another survey of the same place
        box = shapely.box(*bounds)
        if box.intersects(square) and not box.contains(shapely.Point(middle[:2])):
            files.add(_notes_path(path, name))
    parts, spacing = [], 1.0
    for notes in sorted(files):
        with open_notes(notes) as noted:
            tiles = noted.tiles_within(square.bounds)
        for tile in tiles:
            cells, photo = _tile(notes, tile)
            near = cells[(np.abs(cells.xyz - middle)[:, :2] <= half * step[:2]).all(axis=1)]
            near.piece = np.isin(near.piece, pieces.get((notes, tile), [])).astype(np.uint8)
            if photo and (2 * half * photo.cell) ** 2 <= 4 * most:
                near, spacing = photo.refined(near), 1 / photo.cell
            parts.append(near)
    elements = Elements.join(parts)
    elements.xyz = (elements.xyz - middle) / step
    if len(elements.xyz) > 4 * most:
        spacing *= (len(elements.xyz) / most / 2) ** 0.5
        elements = elements[np.random.default_rng(0).permutation(len(elements.xyz))[: 4 * most]]
    return elements, spacing


def scene_bytes(path: Path, finding: int) -> bytes:
    """Float32: the spacing, xyz and the scores. Then bytes: rgb, the closest classes, and membership."""
    elements, spacing = surroundings(path, finding)
    floats = np.concatenate([[spacing], elements.xyz.ravel(), elements.score]).astype("<f4")
    return (
        floats.tobytes()
        + np.concatenate([elements.rgb.ravel(), elements.closest, elements.piece]).astype(np.uint8).tobytes()
    )


def thumbnail(path: Path, finding: int) -> bytes:
    """Points are seen at a slant with the finding in pink; an image is seen from above with its outline."""
    elements, _ = surroundings(path, finding, 4 * _THUMBNAIL**2, margin=0.4)
    x, y, z = elements.xyz.T
    with open_findings(path) as store:
        has_heights = store.has_heights(finding)
    if has_heights:
        colours = np.where(elements.piece[:, None], _PINK * 0.6 + elements.rgb * 0.4, elements.rgb)
        half = np.abs(elements.xyz[:, :2]).max()
        slanted = np.column_stack([x, 0.75 * y + 0.66 * z, 0.75 * z - 0.66 * y])
        return png(
            TopView(slanted, int(np.clip(1.6 * half, 16, _THUMBNAIL)), bounds=(-half, -half, half, half)).paint(colours)
        )
    from scipy.ndimage import binary_dilation

    view = TopView(elements.xyz, _THUMBNAIL)
    picture, inside = view.paint(elements.rgb), (view.shown >= 0) & (elements.piece[view.shown] > 0)
    picture[binary_dilation(inside, iterations=2) & ~inside] = _PINK
    return png(picture)


def overview(path: Path, number: int) -> bytes:
    with open_findings(path) as store:
        row = next(iter(store.inputs("id", [number])), None)
    if row is None or row.notes is None:
        raise NewfoundError("there is no such input; reload the page")
    with open_notes(_notes_path(path, row.notes)) as notes:
        parts = notes.overview(_MAP**2)
    if not parts:
        raise NewfoundError("this input is empty")
    elements, (across, up, _) = Elements.join(parts), row.step
    return png(TopView(elements.xyz, _MAP, up / across, row.bounds).paint(elements.rgb))
