"""Generated stand-ins for the papers' data sets, in their real layouts."""

import json

import numpy as np
import trimesh
from helpers import write_tif
from PIL import Image
from rasterio import Affine


def room(seed, density=2500, size=(4.0, 3.2, 2.6)):
    """Each object's x, y, z, r, g, b rows, by name."""
    rng = np.random.default_rng(seed)
    width, depth, height = size

    def box(low, high, colour):
        low, sides = np.array(low), np.subtract(high, low)
        faces = []
        for axis in range(3):
            for end in (0, 1)[: 1 + (sides[axis] > 0)]:
                face = rng.random((int(density * np.delete(sides, axis).prod()), 3))
                face[:, axis] = end
                faces.append(low + face * sides)
        xyz = np.concatenate(faces)
        rgb = np.array(colour) * rng.uniform(0.9, 1.1) + rng.normal(0, 4, xyz.shape)
        return np.hstack([xyz + rng.normal(0, 0.002, xyz.shape), rgb.clip(0, 255).round()])

    x, y = rng.uniform(0.1, 0.3, 2) * (width, depth)
    walls = np.vstack(
        [box((a, 0, 0), (a, depth, height), (215, 210, 195)) for a in (0, width)]
        + [box((0, b, 0), (width, b, height), (215, 210, 195)) for b in (0, depth)]
    )
    opening = (walls[:, 1] < 0.05) & (np.abs(walls[:, 0] - width / 2) < width / 5) & (np.abs(walls[:, 2] - 1.5) < 0.6)
    return {
        "floor": box((0, 0, 0), (width, depth, 0), (150, 120, 90)),
        "ceiling": box((0, 0, height), (width, depth, height), (235, 235, 235)),
        "wall": walls[~opening],
        "window": box((0.3 * width, -0.12, 0.9), (0.7 * width, -0.12, 2.1), (130, 170, 220)),
        "table": box((x, y, 0.72), (x + width / 4, y + depth / 4, 0.76), (110, 75, 45)),
        "sofa": box((width / 2, depth * 0.72, 0), (width * 0.95, depth * 0.97, 0.6), (160, 40, 50)),
    }


def small_room(seed):
    return room(seed, density=25, size=(2.0, 1.6, 2.6))


def s3dis(folder):
    for area in range(1, 7):
        annotations = folder / "Stanford3dDataset_v1.2" / f"Area_{area}" / "office_1" / "Annotations"
        annotations.mkdir(parents=True)
        objects = small_room(area)
        for name, rows in (objects | {"stairs": objects["table"] + (0, 0, 1, 0, 0, 0)}).items():
            np.savetxt(annotations / f"{name}_1.txt", rows, "%.3f %.3f %.3f %d %d %d")
        (annotations / ".DS_Store").write_bytes(b"\0")
    damaged = folder / "Stanford3dDataset_v1.2/Area_5/office_1/Annotations/ceiling_1.txt"
    damaged.write_bytes(damaged.read_bytes().replace(b" ", b"\x10", 1))


def scannet(folder):
    words = {
        "floor": ("floor", 2),
        "ceiling": ("ceiling", 22),
        "wall": ("wall", 1),
        "window": ("door", 8),
        "table": ("desk", 14),
        "sofa": ("office chair", 5),
    }
    (folder / "scannetv2-labels.combined.tsv").write_text(
        "id\traw_category\tnyu40id\n" + "".join(f"1\t{w}\t{n}\n" for w, n in words.values())
    )
    scans = [f"scene000{number}_00" for number in range(3)]
    (folder / "scannetv2_train.txt").write_text("\n".join(scans[:2]))
    (folder / "scannetv2_val.txt").write_text(scans[2])
    for seed, scan in enumerate(scans):
        stem, objects = folder / "scans" / scan / scan, small_room(seed)
        stem.parent.mkdir(parents=True)
        rows = np.vstack(list(objects.values()))
        faces = np.arange(len(rows) - 2)[:, None] + np.arange(3)
        trimesh.Trimesh(rows[:, :3], faces, vertex_colors=rows[:, 3:].astype(np.uint8), process=False).export(
            f"{stem}_vh_clean_2.ply"
        )
        segments = np.repeat(7 * np.arange(len(objects)), [len(own) for own in objects.values()])
        groups = [{"id": k, "label": words[name][0], "segments": [7 * k]} for k, name in enumerate(objects)]
        stem.with_name(f"{scan}_vh_clean_2.0.010000.segs.json").write_text(
            json.dumps({"segIndices": segments.tolist()})
        )
        stem.with_name(f"{scan}.aggregation.json").write_text(json.dumps({"segGroups": groups}))


ISPRS_COLOURS = np.array(
    [[255, 255, 255], [0, 0, 255], [0, 255, 255], [0, 255, 0], [252, 255, 3], [255, 0, 0], [0, 0, 0]], np.uint8
)
ISPRS_CODES = (np.arange(70) // 10)[None].repeat(64, 0)


def isprs_tile(image, mask, height):
    rng = np.random.default_rng(0)
    write_tif(image, (ISPRS_COLOURS[ISPRS_CODES] // 2 + rng.integers(0, 60, (64, 70, 3), np.uint8)).transpose(2, 0, 1))
    write_tif(mask, ISPRS_COLOURS[ISPRS_CODES].transpose(2, 0, 1), transform=Affine(1, 0, 5, 0, -1, 5))
    height.parent.mkdir(exist_ok=True)
    Image.fromarray((ISPRS_CODES * 30).astype(np.uint8)).save(height)


def vaihingen(folder):
    for area in (1, 3, 5, 7, 11, 13, 15, 17, 21, 23, 26, 28, 30, 32, 34, 37):
        name = f"top_mosaic_09cm_area{area}"
        isprs_tile(
            folder / f"top/{name}.tif",
            folder / f"eroded/{name}_noBoundary.tif",
            folder / f"ndsm/dsm_09cm_matching_area{area}_normalized.jpg",
        )
        write_tif(folder / f"gts_for_participants/{name}.tif", np.zeros((3, 64, 70), np.uint8))


def potsdam(folder):
    for a in range(2, 8):
        for b in range(7, 15):
            isprs_tile(
                folder / f"3_Ortho_IRRG/top_potsdam_{a}_{b}_IRRG.tif",
                folder / f"5_Labels_all_noBoundary/top_potsdam_{a}_{b}_label_noBoundary.tif",
                folder / f"1_DSM_normalisation/dsm_potsdam_{a:02}_{b:02}_normalized_lastools.jpg",
            )


def houston(folder):
    """Four tiles of 280 x 60 label pixels in a row, the first two of them with training labels."""
    rng, grid = np.random.default_rng(0), Affine(0.5, 0, 272_000, 0, -0.5, 3_290_000)
    codes = (np.arange(1120) // 4 % 21).astype(np.uint8)[None, None].repeat(60, 1)
    phase, options = folder / "2018IEEE_Contest/Phase2", {"crs": "EPSG:26915", "transform": grid}
    write_tif(phase / "TrainingGT/2018_IEEE_GRSS_DFC_GT_TR.tif", codes[..., :560], **options)
    write_tif(
        folder / "Test_Labels.tif",
        np.concatenate([np.where(np.arange(1120) < 560, 100, codes), 0 * codes, 0 * codes]),
        **options,
    )
    write_tif(phase / "Lidar GeoTiff Rasters/DSM_C12/UH17c_GEF051.tif", codes.astype(np.float32) - 15, **options)
    for place in range(4):
        rgb = codes[..., 280 * place :][..., :280].repeat(2, 1).repeat(2, 2) * 9 + rng.integers(
            0, 40, (3, 120, 560), np.uint8
        )
        finer = grid @ Affine.translation(280 * place, 0) @ Affine.scale(0.5)
        write_tif(
            phase / f"Final RGB HR Imagery/UH_NAD83_{272_000 + 140 * place}_3289970.tif",
            rgb,
            crs="EPSG:26915",
            transform=finer,
        )
