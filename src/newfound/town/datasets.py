"""Writes the generated town as two datasets, one of lidar and one of imagery."""

from pathlib import Path

from newfound.town.plan import CLASSES, plan_town
from newfound.town.survey import write_lidar, write_orthophoto

NEW_CLASS = "storage_tank"
_LIDAR = 'files = "{0}.laz"'
_IMAGERY = 'files = "{0}_rgb.tif"\nheight = "{0}_height.tif"\nlabels = "{0}_labels.tif"'


def write_datasets(out: Path, size: float = 132) -> tuple[Path, Path]:
    """In each folder, `dataset.toml` has tanks in its test district only, and `tanks.toml` labels some elsewhere."""
    lidar, imagery = out / "lidar", out / "imagery"
    for number, name in enumerate(("train", "val", "test", "industrial")):
        town = plan_town(size * (1.5 if name == "train" else 1), number, tanks=number >= 2)
        corner = 500_000 + 1000.0 * number, 5_400_000.0
        write_lidar(town, lidar / f"{name}.laz", corner, number)
        write_orthophoto(town, imagery / name, corner, number)
    for folder, entry, left_out in ((lidar, _LIDAR, "road"), (imagery, _IMAGERY, None)):
        classes = "".join(f"{name} = {code}\n" for name, code in CLASSES.items() if name != left_out)
        for file, splits in (
            ("dataset", {"train": "train", "val": "val", "test": "test"}),
            ("tanks", {"train": "industrial"}),
        ):
            entries = "".join(f"\n[[{split}]]\n{entry.format(name)}\n" for split, name in splits.items())
            (folder / f"{file}.toml").write_text(f"[classes]\n{classes}{entries}", encoding="utf-8")
    return lidar, imagery
