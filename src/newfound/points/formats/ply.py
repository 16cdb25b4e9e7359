"""PLY, text or binary. The vertices are the points, with all their properties."""

import io
import re
from pathlib import Path

import numpy as np
from trimesh.exchange.ply import load_ply

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.points.formats.base import Columns, check_count

_LONGEST_HEADER = 1 << 16


def read_ply(path: Path) -> Columns:
    with path.open("rb") as stream:
        header = stream.read(_LONGEST_HEADER).split(b"end_header")[0]
        elements = list(re.finditer(rb"^element\s+(\S+)\s+(\d+)(.*?)(?=^element|\Z)", header, re.MULTILINE | re.DOTALL))
        placed = [element for element in elements if element[1] == b"vertex"] or list(filter(_has_positions, elements))
        if len(placed) != 1:
            raise NewfoundError(f"{path}: has no PLY header with one list of x, y and z; export it again")
        (points,), count = placed, int(placed[0][2])
        check_count(path, count)
        if count == 0:
            return Columns(path, dict.fromkeys("xyz", np.empty(0)))
        if any(element[1] == b"face" and int(element[2]) for element in elements):
            warn(f"{path}: is a mesh; its vertices are the points, and its faces are not carried over")
        stream.seek(0 if points[1] == b"vertex" else points.end(1))
        # trimesh knows points by the name "vertex" only.
        named = stream if points[1] == b"vertex" else io.BytesIO(header[: points.start(1)] + b"vertex" + stream.read())
        vertices = load_ply(named, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
    columns = {name: np.asarray(vertices["data"][name]).reshape(-1) for name in vertices["properties"]}
    if any(len(values) != count or values.dtype == object for values in columns.values()):
        raise NewfoundError(f"{path}: does not hold the {count:,} vertices that it claims; copy it again")
    return Columns(path, columns)


def _has_positions(element: re.Match) -> bool:
    return {b"x", b"y", b"z"} <= set(re.findall(rb"property\s+\S+\s+(\S+)", element[3]))
