"""The Point Cloud Library's PCD."""

import re
from pathlib import Path

import numpy as np
from pypcd4 import PointCloud

from newfound.core.errors import NewfoundError
from newfound.points.formats.base import Columns, check_count


def read_pcd(path: Path) -> Columns:
    with path.open("rb") as stream:
        claimed = re.search(rb"^POINTS\s+(\d+)", stream.read(1 << 16), re.MULTILINE)
    if not claimed:
        raise NewfoundError(f"{path}: has no PCD header that counts its points; export it again")
    check_count(path, count := int(claimed[1]))
    records = np.atleast_1d(PointCloud.from_path(path).pc_data)
    if len(records) != count:
        raise NewfoundError(f"{path}: ends after {len(records):,} of {count:,} points; copy it again")
    columns = {name: records[name] for name in records.dtype.names or ()}
    for packed in {"rgb", "rgba"} & columns.keys():
        bits = np.ascontiguousarray(columns.pop(packed)).view(np.uint32)
        columns |= {name: (bits >> shift).astype(np.uint8) for name, shift in (("red", 16), ("green", 8), ("blue", 0))}
    return Columns(path, columns)
