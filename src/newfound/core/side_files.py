"""The files that lie beside a data file: what they state about it, or what a GIS has worked out from it."""

import hashlib
from pathlib import Path
from xml.etree import ElementTree

from newfound.core.source import LAS_SUFFIXES

GDAL_NOTES = ".aux.xml"
# The elements of GDAL's side file that change what a raster means. The rest is statistics.
_STATEMENTS = (
    *("SRS", "GeoTransform", "GCPList", "NoDataValue", "Offset", "Scale", "UnitType"),
    *("ColorInterp", "ColorTable", "CategoryNames", "GDALRasterAttributeTable"),
)
_WORKED_OUT = ("STATISTICS_", "RepresentationType", "SourceBandIndex", "DataType")  # metadata that a GIS adds itself


def beside(path: Path, *suffixes: str) -> list[Path]:
    """Those of the file's namesakes that exist, with the suffix in either case."""
    spellings = ([path.with_suffix(suffix), path.with_suffix(suffix.upper())] for suffix in suffixes)
    return [found for names in spellings if (found := next(filter(Path.is_file, names), None))]


def gis_leftovers(path: Path) -> list[Path]:
    """Where a GIS keeps a file's index, overviews and statistics. They go stale when the file is replaced."""
    if path.suffix.lower() in LAS_SUFFIXES:
        names = [f"{path.stem}.copc.laz", f"ept_{path.stem}", f"{path.stem}.lax", f"{path.stem}.lasx"]
    elif path.suffix.lower() == ".tif":
        names = [path.name + end for end in (".ovr", ".ovr" + GDAL_NOTES, ".vat.dbf", ".vat.cpg")]
        names += [f"{path.stem}.aux", f"{path.stem}.rrd"]
    else:
        names = []
    return [path.with_name(name) for name in names]


def content_digest(path: Path, name: str | None = None, with_metadata: bool = False) -> str | None:
    """Of all of a file's bytes. None if it is absent, or holds only what a GIS wrote by looking at its raster.

    `name` is the one that the file is going to have, if that is another. `with_metadata` also counts what a user
    has noted in GDAL's side file, though it changes nothing that is read.
    """
    if not path.is_file():
        return None
    if (name or path.name).lower().endswith(GDAL_NOTES):
        statements = _statements(path, with_metadata)
        return hashlib.sha256(repr(statements).encode()).hexdigest() if statements else None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _statements(path: Path, with_metadata: bool) -> list[object]:
    """What GDAL's side file states, however it is laid out."""
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError, ValueError, LookupError:  # the last two for an encoding that it lacks
        return [path.read_bytes()]
    items = (item for group in root.iter("Metadata") if not group.get("domain") for item in group)
    notes = sorted((item.get("key", ""), item.text or "") for item in items if with_metadata)
    stated = [
        (owner.get("band"), tag, [((part.text or "").strip(), sorted(part.attrib.items())) for part in found.iter()])
        for owner in (root, *root.iter("PAMRasterBand"))
        for tag in _STATEMENTS
        for found in owner.findall(tag)
    ]
    return [*stated, *(note for note in notes if not note[0].startswith(_WORKED_OUT))]
