"""The size and place of an input, known without reading it all."""

from dataclasses import dataclass


@dataclass
class Extent:
    """Where an input lies."""

    shape: tuple[int, ...]  # (points,) or (rows, columns)
    crs: str | None  # WKT
    bounds: tuple[float, float, float, float] | None  # None if only reading it all would tell
    step: tuple[float, float, float]  # an element's width along x, y and z, in the input's units
    area: float  # of an element: square metres, or pixels for a raster without a CRS
    has_coordinates: bool = True  # false for a photo, whose pixels lie nowhere in particular
    is_turned: bool = False  # whether it is a photo that is stored other than upright
