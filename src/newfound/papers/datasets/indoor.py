"""S3DIS and ScanNetv2. Neither has a validation split, so one training scene in forty sets the threshold."""

from itertools import groupby

from newfound.core.source import Source
from newfound.papers.datasets.scans import S3DIS_CLASSES, read_s3dis, read_scannet
from newfound.papers.datasets.search import Download, Parts

_NYU40 = {"wall": 1, "floor": 2, "cabinet": 3, "bed": 4, "chair": 5, "sofa": 6, "table": 7, "door": 8, "window": 9}
_NYU40 |= {"bookshelf": 10, "picture": 11, "counter": 12, "desk": 14, "curtain": 16, "refrigerator": 24}
_NYU40 |= {"shower_curtain": 28, "toilet": 33, "sink": 34, "bathtub": 36, "otherfurniture": 39}


def _splits(train: list[Source], test: list[Source]) -> dict[str, list[Source]]:
    return {
        "train": [source for place, source in enumerate(train) if place % 40 != 1],
        "val": train[1::40],
        "test": test,
    }


def s3dis(download: Download) -> Parts:
    areas = {}
    for area in range(1, 7):
        objects = download.like(rf"Area_{area}/[^/]+/Annotations/[^/.][^/]*\.txt") or download.missing(
            f"Area_{area}/*/Annotations", "Stanford3dDataset_v1.2.zip, from Stanford's building parser project"
        )
        rooms = groupby(objects, lambda path: path.parents[1].name)
        areas[area] = [Source(f"Area_{area}/{room}", tuple(paths), reader=read_s3dis) for room, paths in rooms]
    train = [room for area, rooms in areas.items() if area != 5 for room in rooms]
    return {name: code for code, name in enumerate(S3DIS_CLASSES)}, _splits(train, areas[5])


def scannet(download: Download) -> Parts:
    """The official test scans have no labels, so the official validation scans are the test split."""
    (table, *_) = download.named("scannetv2-labels.combined.tsv", origin="ScanNet's download script, as --label_map")

    def scans(split: str) -> list[Source]:
        (listed, *_) = download.named(f"scannetv2_{split}.txt", origin="ScanNet's repository, in Tasks/Benchmark")
        endings = "_vh_clean_2.ply", "_vh_clean_2.0.010000.segs.json", ".aggregation.json"
        origin = "ScanNet's download script, as --type {}".format
        return [
            Source(
                scan,
                (*(download.named(scan + end, origin=origin(end))[0] for end in endings), table),
                reader=read_scannet,
            )
            for scan in listed.read_text(encoding="utf-8").split()
        ]

    return dict(_NYU40), _splits(scans("train"), scans("val"))
