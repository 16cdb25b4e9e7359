"""From an input's coordinates to those of the findings' layer."""

from functools import cache
from typing import Any

import shapely

from newfound.findings.store import InputRow


@cache
def _transformer(source: str, target: str) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def to_layer(row: InputRow, layer_crs: str | None, shape: shapely.Geometry) -> shapely.Geometry:
    if row.crs in (None, layer_crs):
        return shapely.transform(shape, lambda points: points + row.shift)
    return shapely.transform(shape, _transformer(row.crs, layer_crs).transform, interleaved=False)
