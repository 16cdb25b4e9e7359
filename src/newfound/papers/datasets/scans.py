"""The rooms of S3DIS and the scans of ScanNetv2, each from its several files as downloaded."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas

from newfound.points.formats.base import Columns

S3DIS_CLASSES = (
    "ceiling",
    "floor",
    "wall",
    "beam",
    "column",
    "window",
    "door",
    "table",
    "chair",
    "sofa",
    "bookcase",
    "board",
    "clutter",
)
_CONTROL_TO_SPACE = bytes(32 if code < 32 and code != 10 else code for code in range(256))


def read_s3dis(paths: Sequence[Path]) -> Columns:
    """One file to an object, named for its class. One in area 5 has a control character in place of a space."""
    tables, codes = [], []
    for path in paths:
        rows = pandas.read_csv(
            io.BytesIO(path.read_bytes().translate(_CONTROL_TO_SPACE)), sep=r"\s+", header=None, usecols=range(6)
        )
        name = path.stem.split("_")[0]
        tables.append(rows.to_numpy(np.float64))
        codes.append(np.full(len(rows), S3DIS_CLASSES.index(name if name in S3DIS_CLASSES else "clutter")))
    columns = dict(zip(("x", "y", "z", "red", "green", "blue"), np.concatenate(tables).T, strict=True))
    return Columns(paths[0].parent, columns | {"classification": np.concatenate(codes)})


def read_scannet(paths: Sequence[Path]) -> Columns:
    """The mesh, its segments, their groups, and the table of NYU40 ids, which become the classification."""
    from trimesh.exchange.ply import load_ply

    mesh_path, segments_path, groups_path, table_path = paths
    with mesh_path.open("rb") as stream:
        mesh = load_ply(stream, fix_texture=False, skip_materials=True)
    xyz, faces = np.asarray(mesh["vertices"], np.float64), mesh["faces"]
    normals = np.zeros_like(xyz)
    for corner in faces.T:  # a cross product is as long as its face is large
        np.add.at(normals, corner, np.cross(xyz[faces[:, 1]] - xyz[faces[:, 0]], xyz[faces[:, 2]] - xyz[faces[:, 0]]))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)

    with table_path.open(encoding="utf-8", newline="") as table:
        ids = {row["raw_category"]: int(row["nyu40id"] or 0) for row in csv.DictReader(table, delimiter="\t")}
    segments = np.array(json.loads(segments_path.read_bytes())["segIndices"])
    codes = np.zeros(len(segments), np.uint8)
    for group in json.loads(groups_path.read_bytes())["segGroups"]:
        codes[np.isin(segments, group["segments"])] = ids.get(group["label"], 0)
    values = *xyz.T, *mesh["vertex_colors"][:, :3].T, *normals.T, codes
    return Columns(
        mesh_path,
        dict(zip(("x", "y", "z", "red", "green", "blue", "nx", "ny", "nz", "classification"), values, strict=True)),
    )
