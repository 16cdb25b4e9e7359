"""The papers' tables as benchmark cells, from `recipes.toml`."""

import tomllib
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from newfound.core.errors import not_one_of
from newfound.core.settings import Settings
from newfound.datasets.dataset import Dataset
from newfound.evaluation.grid import Cell, make_cell
from newfound.papers.datasets import open_download
from newfound.scoring.stages import RAW

BOOK = tomllib.loads((files(__package__) / "recipes.toml").read_text(encoding="utf-8"))


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merged(base.get(key, {}), value) if isinstance(value, dict) else value for key, value in changes.items()
    }


def open_recipe(name: str, folder: Path, overrides: dict[str, Any]) -> tuple[Dataset, list[Cell]]:
    if name not in BOOK["recipes"]:
        raise not_one_of("recipe", name, BOOK["recipes"])
    recipe = BOOK["recipes"][name]
    dataset = open_download(recipe["data"], folder)
    return dataset, list(_cells(recipe, dataset, overrides))


def _cells(recipe: dict[str, Any], dataset: Dataset, overrides: dict[str, Any]) -> Iterator[Cell]:
    """The papers leave hidden classes in the input, unlabelled. A row has published figures for each scenario."""
    for place, hide in enumerate(recipe["hide"]):
        for row in recipe["rows"]:
            setup = merged({}, BOOK["setups"][row["setup"]])
            while "based_on" in setup:
                setup = merged(BOOK["setups"][setup.pop("based_on")], setup)
            name, learning = row["detector"].split(":")[0], setup.pop("learning", {})
            options = setup.pop("options", {}).get(name, {}) | (RAW if "published" in row else {})
            table = merged(setup | {"detector": name, "detector_options": options}, overrides)
            if overrides.get("steps"):
                learning = {key: value for key, value in learning.items() if key != "epochs"}
            cell = make_cell(
                dataset, Settings.parse(table, "the recipe"), hide, "unlabelled", row["detector"], row.get("learner")
            )
            published = row["published"].split()[place] if "published" in row else ""
            yield replace(
                cell,
                label=f"{cell.label} ({row['setup']})",
                learning=learning,
                published=published,
                per_scene=recipe.get("per_scene", False),
            )
