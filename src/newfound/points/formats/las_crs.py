"""The coordinate system in a LAS file's records: WKT, or GeoTIFF keys, which GDAL reads and writes for us."""

import io
import math
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pyproj
from pyproj.database import get_units_map

from newfound.core.georeference import (
    UnusableCrs,
    impossible,
    local_crs,
    on_earth,
    read_wkt,
    stated_height_metres,
    with_height_unit,
)
from newfound.core.isolation import run_isolated
from newfound.points.formats.las_header import CRS_IS_WKT, Header, Record

_PROJECTION = b"LASF_Projection"
_DIRECTORY, _DOUBLES, _TEXTS = _TAGS = 34735, 34736, 34737  # the same numbers in LAS and in TIFF
_WKT = (_PROJECTION, 2112)
# Where writers put WKT: the standard's record, libLAS's, and PDAL's for WKT2 and PROJJSON.
_WKT_KEYS = (_WKT, (b"liblas", 2112), (_PROJECTION, 4224), (b"PDAL", 4225))
CRS_KEYS = (*_WKT_KEYS, *((_PROJECTION, tag) for tag in _TAGS))

_MODEL, _GEOGRAPHIC, _PROJECTED, _PROJECTION_CODE, _METHOD = 1024, 2048, 3072, 3074, 3075
_PLAN_UNIT, _PLAN_UNIT_SIZE, _HEIGHT_SYSTEM, _HEIGHT_UNIT = 3076, 3077, 4096, 4099
_IS_PROJECTED, _IS_GEOGRAPHIC, _IS_GEOCENTRIC, _USER_DEFINED = 1, 2, 3, 32767

Stated = pyproj.CRS | UnusableCrs | None
_read_keys: dict[tuple[bytes, ...], Stated] = {}  # a survey's tiles all have the same keys


def stated_crs(header: Header, path: Path) -> Stated:
    """From the kind of record that the header says it uses. The other stands in for it, or adds the heights."""
    found = [_from_wkt(record) for record in header.find(*_WKT_KEYS)]
    unread = next((crs for crs in found if isinstance(crs, UnusableCrs)), None)
    found.insert(len(found) if header.fields["encoding"] & CRS_IS_WKT else 0, _from_keys(header, path))
    # Keys that name only the datum of a projection read as degrees, which the coordinates then cannot be.
    middle = header.fields["limits"].mean(axis=1).tolist()
    usable = [crs for crs in found if isinstance(crs, pyproj.CRS)]
    usable.sort(key=lambda crs: (not on_earth(crs), bool(impossible(crs, middle))))
    if not usable:
        return next(filter(None, found), None)
    if unread and not on_earth(usable[0]):  # a unit is no stand-in for a system
        return unread
    height = next(filter(None, map(stated_height_metres, usable)), None)
    return with_height_unit(usable[0], height) if height and not stated_height_metres(usable[0]) else usable[0]


def is_other_wkt(record: Record, crs: pyproj.CRS | None) -> bool:
    """Whether this is a record of WKT that states less than this system, or something else."""
    return crs is not None and record.key in _WKT_KEYS and crs != _from_wkt(record)


def crs_records(crs: pyproj.CRS, as_keys: bool, path: Path) -> list[Record]:
    """WKT, and with `as_keys` also the GeoTIFF keys that versions before 1.4 call for."""
    try:
        text = crs.to_wkt("WKT1_GDAL")
    except pyproj.exceptions.CRSError:
        text = None
    wkt = Record(*_WKT, (text or crs.to_wkt()).encode() + b"\0", b"OGC coordinate system WKT")
    tags = run_isolated(path, "GeoTIFF keys", _gdal_writes, crs.to_wkt()) if as_keys else {}
    if _DIRECTORY in tags and (height := stated_height_metres(crs)):
        tags[_DIRECTORY] = _with_height_key(tags[_DIRECTORY], abs(height))
    return [*(Record(_PROJECTION, tag, data, b"GeoTIFF keys") for tag, data in tags.items()), wkt]


def _with_height_key(directory: bytes, metres: float) -> bytes:
    """GDAL writes the unit of heights only for a height system that has a code."""
    code = next((code for code, size in _linear_units().items() if math.isclose(size, metres, rel_tol=1e-9)), None)
    return _directory(_keys(directory) | {_HEIGHT_UNIT: [_HEIGHT_UNIT, 0, 1, code]}) if code else directory


def _keys(directory: bytes) -> dict[int, list[int]]:
    rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    return {row[0]: row for row in rows if row[0] and (row[1] or row[3])}  # writers pad with zeros


def _directory(keys: dict[int, list[int]]) -> bytes:
    return np.array([[1, 1, 0, len(keys)], *sorted(keys.values())], "<u2").tobytes()


def _from_wkt(record: Record) -> Stated:
    return read_wkt(record.data.decode(errors="replace"))


def _from_keys(header: Header, path: Path) -> Stated:
    tags = tuple(next((record.data for record in header.find((_PROJECTION, tag))), b"") for tag in _TAGS)
    if tags not in _read_keys:
        _read_keys[tags] = _interpret(path, *tags)
    return _read_keys[tags]


def _interpret(path: Path, directory: bytes, doubles: bytes, texts: bytes) -> Stated:
    keys = _keys(directory)
    if _PLAN_UNIT in keys and keys[_PLAN_UNIT][3] not in (*_linear_units(), _USER_DEFINED):
        del keys[_PLAN_UNIT]  # some writers put degrees there
    values = {key: row[3] for key, row in keys.items()}
    height_unit, plan_unit = (_linear_units().get(values.get(key, 0)) for key in (_HEIGHT_UNIT, _PLAN_UNIT))
    any_unit = plan_unit or height_unit or _height_systems_unit(values.get(_HEIGHT_SYSTEM))
    if not keys.keys() & {_GEOGRAPHIC, _PROJECTED, _PROJECTION_CODE, _METHOD} and not any_unit:
        return None

    keys[_MODEL] = [_MODEL, 0, 1, _model_type(values)]
    crs = read_wkt(run_isolated(path, "GeoTIFF keys", _gdal_reads, _directory(keys), doubles, texts))
    if not isinstance(crs, pyproj.CRS) or not on_earth(crs):  # GDAL calls whatever it cannot place local metres
        code = values.get(_PROJECTED, _USER_DEFINED)
        if _PLAN_UNIT_SIZE in keys and (place := 8 * values[_PLAN_UNIT_SIZE]) + 8 <= len(doubles):
            plan_unit = plan_unit or float(np.frombuffer(doubles, "<f8", 1, place)[0])
        if not plan_unit and code != _USER_DEFINED:
            return UnusableCrs(f"has a coordinate system that cannot be read (there is no EPSG:{code})")
        height_unit = height_unit or _height_systems_unit(values.get(_HEIGHT_SYSTEM))
        if not plan_unit and not height_unit:
            return UnusableCrs("has a coordinate system that cannot be read (its GeoTIFF keys give no unit)")
        crs = local_crs(plan_unit or height_unit or 1.0)
    # GDAL lets a height system's code overrule the unit key, but NAVD88 in feet is commonly written just so.
    return with_height_unit(crs, height_unit) if height_unit else crs


def _model_type(values: dict[int, int]) -> int:
    """LAS writers often leave this key out, or set it wrongly, and GDAL believes it."""
    if values.get(_PROJECTED, _USER_DEFINED) != _USER_DEFINED or values.keys() & {_PROJECTION_CODE, _METHOD}:
        return _IS_PROJECTED
    if values.get(_MODEL) in (_IS_PROJECTED, _IS_GEOGRAPHIC, _IS_GEOCENTRIC):
        return values[_MODEL]
    return _IS_GEOGRAPHIC if _GEOGRAPHIC in values and _PLAN_UNIT not in values else _IS_PROJECTED


@cache
def _linear_units() -> dict[int, float]:
    """The metres in each, by its EPSG code."""
    return {int(unit.code): unit.conv_factor for unit in get_units_map("EPSG", "linear").values()}


def _height_systems_unit(code: int | None) -> float | None:
    crs = read_wkt(f"EPSG:{code}") if code else None
    return abs(stated_height_metres(crs) or 0) or None if isinstance(crs, pyproj.CRS) else None


def _gdal_reads(directory: bytes, doubles: bytes, texts: bytes) -> str:
    """The WKT of a one-pixel GeoTIFF with these keys."""
    import rasterio
    from PIL import Image, TiffImagePlugin, TiffTags

    tags = TiffImagePlugin.ImageFileDirectory_v2()
    for tag, kind, value in (
        (_DIRECTORY, TiffTags.SHORT, tuple(np.frombuffer(directory, "<u2").tolist())),
        (_DOUBLES, TiffTags.DOUBLE, tuple(np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist())),
        (_TEXTS, TiffTags.ASCII, texts.replace(b"\0", b"|").decode("latin-1")),
    ):
        if value:
            tags.tagtype[tag], tags[tag] = kind, value
    Image.new("L", (1, 1)).save(tiff := io.BytesIO(), "TIFF", tiffinfo=tags)
    with rasterio.Env(GTIFF_REPORT_COMPD_CS=True), rasterio.MemoryFile(tiff.getvalue()) as file, file.open() as dataset:
        return dataset.crs.to_wkt(version="WKT2_2019") if dataset.crs else ""


@lru_cache(maxsize=4)
def _gdal_writes(wkt: str) -> dict[int, bytes]:
    import rasterio
    from PIL import Image

    with rasterio.MemoryFile() as file:
        file.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", crs=wkt).close()
        tags = Image.open(io.BytesIO(file.read())).getexif()
    return {
        tag: tags[tag].encode() + b"\0" if tag == _TEXTS else np.array(tags[tag], kind).tobytes()
        for tag, kind in zip(_TAGS, ("<u2", "<f8", ""), strict=True)
        if tag in tags
    }
