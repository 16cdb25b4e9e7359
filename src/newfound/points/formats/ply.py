"""PLY, text or binary. The vertices are the points, with all their properties."""

import re
from pathlib import Path

import numpy as np
from trimesh.exchange.ply import load_ply

from newfound.core.errors import NewfoundError
from newfound.points.formats.base import Columns, check_count


def read_ply(path: Path) -> Columns:
    with path.open("rb") as stream:
        claimed = re.search(rb"element\s+vertex\s+(\d+)", stream.read(1 << 16))
        if not claimed:
            raise NewfoundError(f"{path}: has no PLY header that lists vertices; export it again")
        count = int(claimed[1])
        check_count(path, count)
        if count == 0:
            return Columns(path, dict.fromkeys("xyz", np.empty(0)))
        stream.seek(0)
        vertices = load_ply(stream, fix_texture=False, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
    columns = {name: np.asarray(vertices["data"][name]).reshape(-1) for name in vertices["properties"]}
    if any(len(values) != count or values.dtype == object for values in columns.values()):
        raise NewfoundError(f"{path}: does not hold the {count:,} vertices that it claims; copy it again")
    return Columns(path, columns)
