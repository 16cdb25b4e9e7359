"""Runs every scenario with one set of defaults, and prints the tables of docs/accuracy.md.

    python benchmarks/suite.py DATA --out DIR [--split val] [--only images] [--detectors fused,knn,msp] [--jobs 2]

DATA holds the folders ign-lidarhd, dutch-city, powerline, robot-cell, dubai, flair and landsat. Backbones are kept in
DIR, so a change to the evidence, its weights or the smoothing is judged without training again. After a change to the
code of training, give a new DIR. Landsat has no validation split, so it is only scored with `--split test`.
"""

import argparse
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import laspy
import numpy as np
import pandas as pd
from few_labels import against_a_forest

import newfound
from newfound.core.classes import UNKNOWN, Class
from newfound.core.command import one_command
from newfound.evaluation.comparison import hidden_ranking
from newfound.evaluation.evaluate import evaluate
from newfound.scoring.calibration import DEFAULT_FALSE_ALARMS

IGN, DUTCH, POWERLINE, ROBOT, SPARSE = "ign-lidarhd", "dutch-city", "powerline", "robot-cell", "sparse"
DUBAI, FLAIR, LANDSAT = "dubai", "flair", "landsat"
VEGETATION = ("low_vegetation", "medium_vegetation", "high_vegetation")
OBJECTS = Class(
    name="objects", code=1, codes=(1,)
)  # vehicles, fences and the like, which IGN's dataset file leaves out
SPARSE_DENSITY = 0.3  # points per square metre
CHANNELS = ("intensity", "return_number", "number_of_returns")


class Scenario(NamedTuple):
    trained_on: str
    hidden: tuple[str, ...]
    tested_on: str | None = None  # the same, unless given
    scored: tuple[str, ...] = ()  # the hidden classes, unless given


POINTS = {
    "IGN: building": Scenario(IGN, ("building",)),
    "IGN: vegetation": Scenario(IGN, VEGETATION),
    "IGN: bridge": Scenario(IGN, (), scored=("bridge",)),
    "IGN: objects": Scenario(IGN, (), scored=("objects",)),
    "IGN model in Dutch cities: water": Scenario(IGN, (), DUTCH, ("water",)),
    "IGN model in Dutch cities: bridge": Scenario(IGN, (), DUTCH, ("bridge",)),
    "Power line: wire and pylon": Scenario(POWERLINE, ("wire", "pylon")),
    "Power line: pylon": Scenario(POWERLINE, ("pylon",)),
    "Power line: water": Scenario(POWERLINE, ("water",)),
    "Robot cell: human": Scenario(ROBOT, ("human",)),
    "Robot cell: vehicle": Scenario(ROBOT, ("agv",)),
}


class Table(NamedTuple):
    kind: str
    scenarios: dict[str, Scenario]
    apart: dict[str, Scenario]  # not in the mean


def each_hidden(title: str, data: str, *names: str) -> Table:
    hidden = {f"{title}: {name}": Scenario(data, (name,)) for name in names}
    return Table("images", hidden, {f"{title}: nothing": Scenario(data, ())})


TABLES = (
    Table("points", POINTS, {f"IGN at {SPARSE_DENSITY} points/m²: building": Scenario(SPARSE, ("building",))}),
    each_hidden("Dubai", DUBAI, "building", "land", "road", "vegetation", "water"),
    each_hidden("FLAIR", FLAIR, "building", "water", "vineyard", "swimming_pool"),
)
SCENARIOS = {name: scenario for table in TABLES for name, scenario in (table.scenarios | table.apart).items()}


def folder_of(name: str, options: argparse.Namespace) -> Path:
    return (options.out if name == SPARSE else options.data) / name


def write_sparse(options: argparse.Namespace) -> None:
    """IGN's files, thinned at random."""
    original, sparse = folder_of(IGN, options), folder_of(SPARSE, options)
    if not (sparse / "dataset.toml").exists():
        for path in sorted(original.glob("*/*.laz")):
            las, copy = laspy.read(path), sparse / path.relative_to(original)
            area = 4 * len(np.unique(las.xyz[:, :2] // 2, axis=0))
            las.points = las.points[np.random.default_rng(0).random(len(las)) < SPARSE_DENSITY * area / len(las)]
            copy.parent.mkdir(parents=True, exist_ok=True)
            las.write(copy)
        shutil.copyfile(original / "dataset.toml", sparse / "dataset.toml")


@one_command()
def measure(options: argparse.Namespace, training: tuple[str, tuple[str, ...]]) -> list[dict[str, Any]]:
    """A row for each detector in each scenario that has this training."""
    newfound.tune_process()
    (data, hidden), rows = training, []
    out = options.out / "-".join([data, *hidden])
    hide = [f"hidden={','.join(hidden)}" if hidden else "none"]
    runs = newfound.benchmark(
        folder_of(data, options), out, hide=hide, detectors=options.detectors, split=options.split
    )
    for run in runs:
        model = newfound.load(out / "models" / run["model"])
        for name, scenario in SCENARIOS.items():
            if scenario[:2] == training:
                row = {"scenario": name, "detector": run["method"], "seconds": run["train_seconds"]}
                rows.append(row | scored(model, scenario, options))
        if training == (IGN, ()) and run is runs[0]:
            reduced = on_reduced_tiles(model, folder_of(IGN, options) / options.split)
            rows.append({"title": "The IGN model on reduced tiles", "table": reduced})
        if data == LANDSAT and run is runs[0]:
            rows.append({"title": "Landsat", "table": against_a_forest(model, folder_of(LANDSAT, options))})
    return rows


def scored(model: newfound.Model, scenario: Scenario, options: argparse.Namespace) -> dict[str, Any]:
    dataset = newfound.Dataset.open(folder_of(scenario.tested_on or scenario.trained_on, options))
    if OBJECTS.name in scenario.scored:
        dataset = replace(dataset, classes=(*dataset.classes, OBJECTS))
    found = evaluate(model, dataset, options.split, DEFAULT_FALSE_ALARMS)
    ranking, tally = hidden_ranking(found, list(scenario.scored or scenario.hidden)), found.tally
    figures, confusion = ranking.figures() or {}, tally.confusion()[: tally.known]
    hits = np.diag(confusion)
    as_written = hits / np.maximum(confusion.sum(axis=1) + confusion[:, :-1].sum(axis=0) - hits, 1)
    return {
        "AUROC": figures.get("auroc"),
        "Avg. precision": figures.get("average_precision"),
        "Recall": ranking.above(tally.threshold)[0] / ranking.unknown.sum() if figures else None,
        "False alarms": found.figures["false_alarms"],
        "Worst class": max(own["false_alarms"] or 0 for own in found.figures["classes"].values()),
        "mIoU": found.figures["miou"],
        "as_written": {item.name: round(float(iou), 3) for item, iou in zip(model.classes, as_written, strict=True)},
    }


def on_reduced_tiles(model: newfound.Model, folder: Path) -> pd.DataFrame:
    """Each file by itself: whole, without its channels, at a tenth of its density, and both."""
    rows = []
    for las in map(laspy.read, sorted(folder.glob("*.laz"))):
        whole = {"xyz": las.xyz} | {name: np.array(las[name]) for name in CHANNELS}
        reference, draws = model.predict(whole), np.random.default_rng(0).random(len(las))
        for tile, arrays in (("whole", whole), ("bare positions", {"xyz": las.xyz})):
            for density in (1, 0.1):
                kept = draws < density
                result = model.predict({name: values[kept] for name, values in arrays.items()})
                same, flagged = (result.closest == reference.closest[kept]).sum(), (result.classes == UNKNOWN).sum()
                rows.append({"Tile": tile, "Density": density, "n": kept.sum(), "Same class": same, "Flagged": flagged})
    sums = pd.DataFrame(rows).groupby(["Tile", "Density"], sort=False).sum()
    return sums.div(sums.pop("n"), axis=0)


def show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format, na_rep='')}")


def report(rows: list[dict[str, Any]], tables: list[Table]) -> None:
    columns = ["AUROC", "Avg. precision", "Recall", "False alarms", "Worst class", "mIoU", "seconds"]
    for detector, own in pd.DataFrame([row for row in rows if "scenario" in row]).groupby("detector", sort=False):
        own = own.set_index("scenario")
        for table in tables:
            figures = own.loc[list(table.scenarios), columns].astype(float)
            figures.loc["Mean"] = figures.mean()
            show(str(detector), pd.concat([figures, own.loc[list(table.apart), columns].astype(float)]))
        if (dutch := "IGN model in Dutch cities: water") in own.index:
            print("IoU as written, in Dutch cities:", own.loc[dutch, "as_written"])
    for row in rows:
        if "table" in row:
            show(row["title"], row["table"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", default="val", help="design on val; test is for final figures")
    parser.add_argument("--only", choices=("points", "images"))
    parser.add_argument("--detectors", default="fused", help="as for `newfound benchmark`")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="trainings at a time, on one core each")
    options = parser.parse_args()
    tables = [table for table in TABLES if options.only in (None, table.kind)]
    trainings = list(dict.fromkeys(own[:2] for table in tables for own in (table.scenarios | table.apart).values()))
    if options.only != "images":
        write_sparse(options)
    if options.only != "points" and options.split == "test":
        trainings.append((LANDSAT, ()))
    os.environ["OMP_NUM_THREADS"] = "1"  # so that the figures do not depend on the number of cores
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        report([row for rows in pool.map(partial(measure, options), trainings) for row in rows], tables)


if __name__ == "__main__":
    main()
