"""E57: every scan, each moved by its pose."""

from pathlib import Path

import numpy as np
import pye57
from scipy.spatial.transform import Rotation

from newfound.core.command import warn
from newfound.core.georeference import read_wkt
from newfound.points.formats.base import Columns, check_count


def read_e57(path: Path) -> Columns:
    scans = []
    with pye57.E57(str(path)) as e57:
        headers = [e57.get_header(index) for index in range(e57.scan_count)]
        check_count(path, sum(header.point_count for header in headers))
        for header in headers:
            if header.point_count:
                scans.append(_read_scan(e57, header))
        stated = e57.root["coordinateMetadata"].value() if e57.root.isDefined("coordinateMetadata") else ""
    names = dict.fromkeys(name for scan in scans for name in scan) or "xyz"
    if lacking := [name for name in names if not all(name in scan for scan in scans)]:
        warn(f"{path}: some of its scans have no {', '.join(lacking)}; the model sees an average there")
    columns = {
        name: np.concatenate([scan.get(name, np.full(len(scan["x"]), np.nan)) for scan in scans] or [np.empty(0)])
        for name in names
    }
    cloud = Columns(path, columns)
    cloud.stated_crs = read_wkt(stated)
    return cloud


def _read_scan(e57: pye57.E57, header: pye57.ScanHeader) -> dict[str, np.ndarray]:
    """Fields are read as doubles, since pye57's own buffers cannot hold 16-bit colour."""
    fields = {name: np.empty(header.point_count) for name in header.point_fields}
    buffers = pye57.libe57.VectorSourceDestBuffer()
    for name, values in fields.items():
        buffers.append(pye57.libe57.SourceDestBuffer(e57.image_file, name, values, len(values), True, True))
    reader = header.points.reader(buffers)
    reader.read()
    reader.close()
    if "cartesianX" in fields:
        xyz = np.column_stack([fields.pop(f"cartesian{axis}") for axis in "XYZ"])
    else:
        length, azimuth, elevation = (fields.pop(f"spherical{part}") for part in ("Range", "Azimuth", "Elevation"))
        level = length * np.cos(elevation)
        xyz = np.column_stack([level * np.cos(azimuth), level * np.sin(azimuth), length * np.sin(elevation)])
    if quaternion := _pose(header, "rotation", "xyzw"):
        xyz = xyz @ Rotation.from_quat(quaternion if any(quaternion) else (0, 0, 0, 1)).as_matrix().T
    xyz += _pose(header, "translation", "xyz") or 0
    invalid = sum(fields.pop(f"{system}InvalidState", 0) for system in ("cartesian", "spherical"))
    kept = np.broadcast_to(invalid == 0, len(xyz))
    return {name: values[kept] for name, values in (dict(zip("xyz", xyz.T, strict=True)) | fields).items()}


def _pose(header: pye57.ScanHeader, part: str, names: str) -> list[float]:
    """By name: a file may store them in any order, and pye57 takes them as they come."""
    if not header.node.isDefined("pose") or not header["pose"].isDefined(part):
        return []
    return [header["pose"][part][name].value() for name in names]
