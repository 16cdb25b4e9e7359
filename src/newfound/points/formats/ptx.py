"""Leica PTX: gridded scans, each with its pose."""

from itertools import islice
from pathlib import Path

import numpy as np

from newfound.core.errors import NewfoundError
from newfound.points.formats.arrays import name_columns
from newfound.points.formats.base import Columns, check_count


def read_ptx(path: Path) -> Columns:
    """A cell of the grid without a return is written as 0 0 0, and is no point."""
    scans = []
    with path.open(encoding="utf-8-sig") as stream:
        lines = filter(str.strip, stream)
        while header := list(islice(lines, 10)):
            count = int(header[0]) * int(header[1])
            check_count(path, count)
            pose, table = np.loadtxt(header[6:]), np.loadtxt(islice(lines, count), ndmin=2)
            if len(table) != count:
                raise NewfoundError(f"{path}: a scan ends after {len(table):,} of {count:,} points; copy it again")
            table = table[table[:, :3].any(axis=1)]
            table[:, :3] = table[:, :3] @ pose[:3, :3] + pose[3, :3]
            scans.append(table)
    table = np.concatenate(scans)
    return Columns(path, dict(zip(name_columns(table), table.T, strict=True)))
