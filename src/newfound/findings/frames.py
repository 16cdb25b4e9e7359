"""From an input's coordinates to those of the findings' layer."""

import json
import sqlite3
from functools import cache
from typing import Any

import shapely


@cache
def _transformer(source: str, target: str) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def to_layer(row: sqlite3.Row, layer_crs: str | None, shape: shapely.Geometry) -> shapely.Geometry:
    """`row` is the input's, in `newfound_inputs`."""
    if row["crs"] in (None, layer_crs):
        return shapely.transform(shape, lambda points: points + json.loads(row["shift"]))
    return shapely.transform(shape, _transformer(row["crs"], layer_crs).transform, interleaved=False)
