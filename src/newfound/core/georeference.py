"""From a file's coordinates to ground metres with Z up, for points and rasters alike.

pyproj is imported only where there is a coordinate system, so that arrays need none.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError, one_line
from newfound.core.isolation import run_isolated
from newfound.core.side_files import beside

if TYPE_CHECKING:
    from pyproj import CRS

FOOT = 0.3048
UNITS = {
    **dict.fromkeys(("metres", "metre", "meters", "meter", "m"), 1.0),
    **dict.fromkeys(("centimetres", "centimeters", "cm"), 0.01),
    **dict.fromkeys(("millimetres", "millimeters", "mm"), 0.001),
    **dict.fromkeys(("feet", "foot", "ft"), FOOT),
    **dict.fromkeys(("us-feet", "us survey foot", "us-ft", "ftus"), 1200 / 3937),
}
_UNIT_NAMES = {1.0: "metre", 0.01: "centimetre", 0.001: "millimetre", FOOT: "foot", 1200 / 3937: "US survey foot"}
# National grids and UTM stay well inside this, so their units are taken as they are. No model notices so little.
_NEGLIGIBLE_STRETCH = 0.02
_AREA_MARGIN_DEGREES = 5  # surveys often run a little over the edge of their system's area
_EARTH_RADII_M = (6.3e6, 6.42e6)  # between which geocentric positions lie
HOW_TO_GIVE = "with --crs, or with `crs` in the dataset file"
FORCE = "force:"  # before a given system or unit, to overrule what a file states


@dataclass(frozen=True)
class Georeference:
    crs: CRS | None = None  # the true one, for outputs
    metres: tuple[float, float, float] = (1.0, 1.0, 1.0)  # on the ground, in a unit of x, y and z, once levelled
    map_crs: str | None = None  # WKT of the levelled coordinates, if they have a place on the earth
    leveller: Any = None  # a pyproj.Transformer, where the file's own z is not up
    is_given: bool = False  # whether `crs` is other than the file states
    is_vouched_for: bool = False  # whether the user has said what unit its heights are in

    def levelled(self, xyz: np.ndarray) -> np.ndarray:
        """(3, N) coordinates with z up."""
        return xyz if self.leveller is None else np.stack(self.leveller.transform(*xyz))


class UnusableCrs(ValueError):
    """A file states a coordinate system that cannot be read, or cannot be its own."""


def georeference(
    name: object, stated: CRS | UnusableCrs | None, given: str | None, at: Sequence[float] | None
) -> Georeference:
    """From what a file states and what the user gave, measured `at` an x, y and z that lies among its data."""
    crs, height_unit = parse_given(given) if given else (None, None)
    if crs is not None and given and given.strip().startswith(FORCE):
        stated = None
    if not isinstance(stated, UnusableCrs) and stated and at is not None and (cause := impossible(stated, at)):
        stated = UnusableCrs(cause)
    if isinstance(stated, UnusableCrs):
        if crs is None:
            raise NewfoundError(f"{name}: {stated}; give the right one {HOW_TO_GIVE}")
        stated = None
    if crs is not None and stated is not None and not _adds_to(crs, stated):
        if not (_same_plan(crs, stated) if on_earth(crs) else _same_unit(crs, stated)):
            warn(
                f"{name}: states its own coordinate system, {stated.name}, which is used in place of the one given; "
                f"if the file is wrong, put `{FORCE}` before yours, as in {FORCE}EPSG:2263 or {FORCE}feet"
            )
            height_unit = None
        crs = None
    is_vouched_for = height_unit is not None or (crs is not None and (not on_earth(crs) or len(crs.axis_info) == 3))
    is_given, crs = crs is not None or height_unit is not None, crs or stated
    if height_unit is not None:
        crs = with_height_unit(crs or local_crs(1.0), height_unit)
    if crs is None:
        return Georeference()
    if at is not None and (cause := impossible(crs, at)):
        raise NewfoundError(f"{name}: {cause}; give the right one {HOW_TO_GIVE}")
    if crs.is_geocentric and at is not None:
        map_crs, leveller = _level(crs, at)
        return Georeference(crs, (1.0, 1.0, 1.0), map_crs, leveller, is_given, is_vouched_for=True)
    metres = (*_plan_metres(plan(crs), at), _height_metres(crs))
    return Georeference(crs, metres, crs.to_wkt() if on_earth(crs) else None, None, is_given, is_vouched_for)


@lru_cache(maxsize=16)
def parse_given(text: str) -> tuple[CRS | None, float | None]:
    """The system, and the metres in a unit of height, from `EPSG:2154`, `feet`, `EPSG:2154+feet` or `+feet`."""
    import pyproj

    text = text.strip().removeprefix(FORCE)
    system, plus, unit = text.rpartition("+")
    height_unit = UNITS.get(unit.strip().lower()) if plus else None
    system = system.strip() if height_unit else text.strip()
    if not system:
        return None, height_unit
    if system.lower() in UNITS:
        return local_crs(UNITS[system.lower()]), height_unit
    try:
        return pyproj.CRS.from_user_input(system), height_unit
    except pyproj.exceptions.CRSError:
        raise NewfoundError(
            f"'{text[:80]}' is no coordinate system; give one as EPSG:2263, EPSG:26910+6360 or WKT, a unit as feet, "
            "or the unit of the heights as +feet"
        ) from None


@lru_cache(maxsize=64)
def read_wkt(text: str) -> CRS | UnusableCrs | None:
    """Any dialect of WKT, or PROJJSON. Some writers leave a record that holds nothing but quotes."""
    import pyproj

    text = text.split("\0")[0].strip(" \t\r\n'\"\ufeff")
    if text.lower() in ("", "unknown", "none"):
        return None
    try:
        return pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError as error:
        cause = re.sub(r".*Internal Proj Error: |\)$", "", one_line(error))[:100]
        return UnusableCrs(f"has a coordinate system that cannot be read ({cause})")


def read_prj(path: Path) -> CRS | UnusableCrs | None:
    """The system in a .prj file beside this one."""
    found = beside(path, ".prj")
    text = found[0].read_text(encoding="utf-8-sig", errors="replace") if found else ""
    if re.match(r"\s*projection\s", text, re.IGNORECASE):
        text = run_isolated(found[0], "a coordinate system", _from_arcinfo, text) or text
    return read_wkt(text)


def _from_arcinfo(text: str) -> str:
    """The WKT of ArcInfo's older list of keywords, which GDAL reads only beside a grid."""
    import rasterio

    with TemporaryDirectory() as folder:
        Path(folder, "a.prj").write_text(text, encoding="utf-8")
        Path(folder, "a.asc").write_text("ncols 1\nnrows 1\nxllcorner 0\nyllcorner 0\ncellsize 1\n0\n")
        with rasterio.open(Path(folder, "a.asc")) as grid:
            return grid.crs.to_wkt() if grid.crs else ""


def plan(crs: CRS) -> CRS:
    """The horizontal part, without a datum shift that is bound to it."""
    while crs.is_compound or crs.is_bound:
        crs = crs.sub_crs_list[0] if crs.is_compound and not crs.is_bound else crs.source_crs or crs
    return crs


def on_earth(crs: CRS) -> bool:
    """False for a local system, which only has a unit."""
    return crs.is_geographic or crs.is_projected or crs.is_geocentric


def local_crs(metres: float) -> CRS:
    import pyproj

    return pyproj.CRS(f'LOCAL_CS["local",{_unit(metres)},AXIS["Easting",EAST],AXIS["Northing",NORTH]]')


def with_height_unit(crs: CRS, metres: float) -> CRS:
    """The same system and height datum, with heights in this unit."""
    import pyproj

    if crs.is_geocentric or (len(crs.axis_info) == 3 and math.isclose(abs(_height_metres(crs)), metres)):
        return crs
    flat, *upright = crs.sub_crs_list or [crs.to_2d() if len(crs.axis_info) == 3 else crs]
    datum = (upright[0].datum.name if upright and upright[0].datum else "unknown").replace('"', "")
    name = f"{datum} ({_UNIT_NAMES.get(metres, metres)})"
    height = pyproj.CRS(f'VERT_CS["{name}",VERT_DATUM["{datum}",2005],{_unit(metres)},AXIS["Up",UP]]')
    return pyproj.CRS(pyproj.crs.CompoundCRS(f"{flat.name} + {name}", [flat, height]).to_wkt())


def stated_height_metres(crs: CRS) -> float | None:
    """The metres in a unit of height, negative for a depth, if the system has a vertical axis."""
    signs = {"up": 1, "down": -1}
    return next((signs[a.direction] * a.unit_conversion_factor for a in crs.axis_info if a.direction in signs), None)


def _unit(metres: float) -> str:
    return f'UNIT["{_UNIT_NAMES.get(metres, "unit")}",{metres!r}]'


def _same_plan(first: CRS, second: CRS) -> bool:
    first, second = plan(first), plan(second)
    return first.equals(second, ignore_axis_order=True) or (first.to_epsg() or -1) == second.to_epsg()


def _same_unit(first: CRS, second: CRS) -> bool:
    """The two kinds of foot count as one: they differ by two parts in a million."""
    return math.isclose(*(crs.axis_info[0].unit_conversion_factor for crs in (first, second)), rel_tol=1e-5)


def _adds_to(given: CRS, stated: CRS) -> bool:
    """Whether the user's system places a file that has only a unit, or adds heights to the file's own system."""
    if not on_earth(stated):
        return True
    return stated_height_metres(given) is not None and _same_plan(given, stated)


def impossible(crs: CRS, at: Sequence[float]) -> str | None:
    """Why this position cannot be in this system, if it cannot."""
    where = f"its coordinates, such as {at[0]:.7g}, {at[1]:.7g}, cannot be"
    if crs.is_geographic:
        x, y = np.degrees(np.multiply(at[:2], crs.axis_info[0].unit_conversion_factor))
        if abs(x) > 360 or abs(y) > 90:
            return f"{where} the degrees of its coordinate system, {crs.name}"
    if crs.is_geocentric:
        low, high = _EARTH_RADII_M
        if not low < math.hypot(*at) * crs.axis_info[0].unit_conversion_factor < high:
            return f"{where} measured from the earth's centre, as its geocentric coordinate system says"
    return None


def _height_metres(crs: CRS) -> float:
    """Heights without a stated unit have that of the map, or metres beside degrees."""
    return stated_height_metres(crs) or (1.0 if crs.is_geographic else crs.axis_info[0].unit_conversion_factor)


def _plan_metres(crs: CRS, at: Sequence[float] | None) -> tuple[float, float]:
    """The ground under one unit of x and of y."""
    unit = 1.0 if crs.is_vertical else crs.axis_info[0].unit_conversion_factor  # in metres, or radians
    if crs.is_geographic:
        return _measure(crs.to_wkt(), at or (0, 0), 1e-6 / unit)[0]
    if not crs.is_projected or at is None:
        return unit, unit
    metres, place = _measure(crs.to_wkt(), at, 10 / unit)
    stretch = np.abs(np.divide(metres, unit) - 1).max()
    if not np.isfinite(stretch) or stretch < _NEGLIGIBLE_STRETCH or not _is_in_area(crs, *place):
        return unit, unit
    return metres


def _measure(wkt: str, at: Sequence[float], step: float) -> tuple[tuple[float, float], tuple[float, float]]:
    """The ground length of a unit along x and y, over a short step from `at`; and its longitude and latitude."""
    import pyproj

    try:
        to_angles, globe, degrees = _to_angles(wkt)
    except pyproj.exceptions.ProjError:  # a projection that lacks its parameters
        return (math.nan, math.nan), (math.nan, math.nan)
    x, y, back = at[0], at[1], math.copysign(step, at[1])  # towards the equator, so as not to step over a pole
    east, north = np.multiply(to_angles.transform([x, x + step, x], [y, y, y - back]), degrees)
    lengths = globe.inv(east[[0, 0]], north[[0, 0]], east[1:], north[1:])[2] / step
    return (float(lengths[0]), float(lengths[1])), (east[0], north[0])


@lru_cache(maxsize=16)
def _to_angles(wkt: str) -> tuple[Any, Any, float]:
    """A transformer to longitude and latitude, their ellipsoid, and the degrees in their unit."""
    import pyproj

    crs = pyproj.CRS(wkt)
    angles = crs.geodetic_crs or crs
    degrees = math.degrees(angles.axis_info[0].unit_conversion_factor)
    return pyproj.Transformer.from_crs(crs, angles, always_xy=True), crs.get_geod(), degrees


def _is_in_area(crs: CRS, longitude: float, latitude: float) -> bool:
    """Coordinates far outside their system's area are local ones under a borrowed name, and are not stretched."""
    area = _area_of_use(crs.to_wkt())
    if area is None:
        return True
    west, south, east, north = np.add(area, np.array([-1, -1, 1, 1]) * _AREA_MARGIN_DEGREES)
    span = east - west + (360 if area[2] < area[0] else 0)  # it may cross the date line
    return bool(south <= latitude <= north and (longitude - west) % 360 <= span)


@lru_cache(maxsize=16)
def _area_of_use(wkt: str) -> tuple[float, ...] | None:
    import pyproj

    crs = pyproj.CRS(wkt)
    area = crs.area_of_use or ((code := crs.to_epsg()) and pyproj.CRS(code).area_of_use)
    return area.bounds if area else None


def _level(crs: CRS, at: Sequence[float]) -> tuple[str, Any]:
    """Geocentric coordinates are levelled into the UTM zone that they lie in, with heights over the ellipsoid."""
    return _to_utm(crs.to_wkt(), int((math.degrees(math.atan2(at[1], at[0])) + 180) // 6) % 60 + 1, at[2] < 0)


@lru_cache(maxsize=16)
def _to_utm(wkt: str, zone: int, south: bool) -> tuple[str, Any]:
    import pyproj

    utm = pyproj.CRS.from_epsg((32700 if south else 32600) + zone)
    return utm.to_wkt(), pyproj.Transformer.from_crs(wkt, utm.to_3d(), always_xy=True)
