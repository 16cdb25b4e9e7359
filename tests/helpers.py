"""Making and reading small files."""

import sys
from pathlib import Path

import laspy
import numpy as np
import pyogrio.raw
import rasterio
import shapely

import newfound
from newfound.findings.store import open_findings

NEWFOUND = [sys.executable, "-m", "newfound"]
GRID = rasterio.Affine(0.25, 0, 500_000, 0, -0.25, 5_400_000)


def assert_corner_roof_is_a_building(model, height):
    xy = np.random.default_rng(0).uniform(0, 90, (110_000, 2))
    roof = (xy < 45).all(1)
    closest = model.predict(np.column_stack([xy, 0.02 * xy[:, 0] + height * roof])).closest
    assert (closest[roof] == 6).mean() > 0.95 and (closest[~roof] == 2).mean() > 0.99


def arrays_of(path):
    las = laspy.read(path)
    fields = {name: np.array(las[name]) for name in ("intensity", "return_number", "number_of_returns")}
    return {"xyz": las.xyz, **fields}


def write_las(path, arrays, point_format=6, crs=None, scales=(0.01, 0.01, 0.01), edit=None):
    header = laspy.LasHeader(point_format=point_format)
    header.scales = np.array(scales)
    header.offsets = arrays["xyz"][0] if len(arrays["xyz"]) else np.zeros(3)
    if crs:
        header.add_crs(crs)
    las = laspy.LasData(header)
    las.x, las.y, las.z = arrays["xyz"].T
    for name, values in arrays.items():
        if name != "xyz":
            las[name] = values
    if edit:
        edit(las)
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


def subset(arrays, index):
    return {name: values[index] for name, values in arrays.items()}


def predict_las(model, path, **options):
    (summary,) = newfound.predict(model, path, path.parent / "out", **options)
    return laspy.read(summary.outputs[0])


def write_tif(path, bands, edit=None, **profile):
    profile = {"driver": "GTiff", "crs": "EPSG:32631", "transform": GRID, "dtype": bands.dtype} | profile
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", count=len(bands), height=bands.shape[1], width=bands.shape[2], **profile) as out:
        if edit:
            edit(out)
        out.write(bands)
    return path


def read_tif(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def predict_tif(model, path):
    """The classes and the scores."""
    (summary,) = newfound.predict(model, path, path.parent / "out")
    return read_tif(summary.outputs[0])[0], read_tif(summary.outputs[1])[0]


def with_spec(model, **changes):
    return model.with_card(spec=model.card.spec | changes)


def visible_files(folder):
    found = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path.as_posix() for path in found if path.parts[0] != ".newfound")


def changed(first, second):
    return (np.asarray(first) != np.asarray(second)).mean()


def geotiff_keys(keys):
    """An edit for `write_las` that adds these GeoTIFF keys."""
    table = np.array([(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())], "<u2")
    return lambda las: las.header.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", table.tobytes()))


def write_shapes(path, shapes, fields=None, crs="EPSG:32631", **options):
    fields, kind = fields or {}, "Polygon" if path.suffix == ".shp" else "Unknown"
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = [np.array(values, object if isinstance(values[0], str) else None) for values in fields.values()]
    pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, list(fields), crs=crs, geometry_type=kind, **options)
    return path


def read_findings(folder):
    about, _, shapes, columns = pyogrio.raw.read(folder / "findings.gpkg", layer="findings")
    rows = [dict(zip(about["fields"], values, strict=True)) for values in zip(*columns, strict=True)]
    return [row | {"shape": shape} for row, shape in zip(rows, shapely.from_wkb(shapes), strict=True)]


def name_findings(folder, name="tank", where="id = 1"):
    with open_findings(folder / "findings.gpkg", write=True) as store:
        store.sql.execute(f"UPDATE findings SET label = ? WHERE {where}", [name])


def tagged(*kinds):
    """An edit for `write_tif` that says what each band is."""
    return lambda dataset: setattr(dataset, "colorinterp", kinds)
