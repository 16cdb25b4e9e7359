"""Measures learning and review on real data, with the models that `newfound benchmark` left.

    python benchmarks/open_world.py DATASET BENCHMARK_DIR SCENARIO PART... [--split test]

SCENARIO names the hidden class, or the group of them, that the benchmark was run with. The parts:
  few       learn from whole objects, drawn at random up to a tenth of the class (lidar)
  val       learn from the validation files alone
  in-turn   learn a group's classes one after the other
  findings  how good the findings on the split are (lidar)
  loop      discover on the training files, let a scripted reviewer make ten decisions, and learn
"""

import argparse
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np
from scipy import ndimage

import newfound
from newfound.core.classes import Labelling
from newfound.core.source import Source
from newfound.findings import runs
from newfound.findings.store import DISMISSED, open_findings
from newfound.rasters.labels import open_labels
from newfound.rasters.opening import open_raster
from newfound.rasters.raster import Window

DECISIONS = 10


def objects(xyz: np.ndarray) -> np.ndarray:
    """Numbers the points' objects from 1: those that touch on a one-metre grid are one."""
    cells = tuple((xyz[:, :2] - xyz[:, :2].min(axis=0)).astype(int).T)
    grid = np.zeros([axis.max() + 1 for axis in cells], bool)
    grid[cells] = True
    return ndimage.label(grid, np.ones((3, 3)))[0][cells]


class Trial:
    def __init__(self, dataset: Path, folder: Path, scenario: str, split: str) -> None:
        self.dataset, self.split = newfound.Dataset.open(dataset), split
        (path,) = folder.glob(f"models/{scenario}-removed-fused-0-*.safetensors")
        self.model = newfound.load(path)
        self.hidden = self.model.card.settings.hide
        self.names = [item.name for item in self.dataset.classes]
        self.wanted = self.names.index(self.hidden[0])

    def report(self, title: str, model: newfound.Model) -> None:
        figures = newfound.evaluate(model, self.dataset, split=self.split)
        ious = {name: own["iou"] for name, own in figures["classes"].items()}
        old = np.mean([ious[item.name] for item in self.model.classes])
        new = ", ".join(f"{name} {ious[name]:.3f}" for name in self.hidden if name in ious)
        left = ", ".join(f"{name} {own['auroc']:.3f}" for name, own in figures["unknown_classes"].items())
        worst = max(own["false_alarms"] for own in figures["classes"].values())
        alarms = f"false alarms {figures['false_alarms']:.1%} (worst class {worst:.1%})"
        means = f"old mIoU {old:.3f} | mIoU {figures['miou']:.3f}"
        print(f"| {title} | IoU: {new} | {means} | {alarms} | AUROC: {left} |", flush=True)

    def truth(self, source: Source) -> np.ndarray:
        """The place of each point's or pixel's class in the dataset, or -1."""
        labelling = Labelling.of(self.dataset.classes, self.dataset.classes)
        if source.kind == "points":
            return labelling.from_codes(np.array(laspy.read(source.files[0]).classification))
        with open_raster(source) as raster, open_labels(source, raster, labelling) as labels:
            return labels.read(Window(0, 0, *raster.shape[::-1])).ravel()

    def few(self) -> None:
        sources, found = self.dataset.split("train"), []
        for place, source in enumerate(sources):
            (own,) = np.nonzero(self.truth(source) == self.wanted)
            numbers = objects(laspy.read(source.files[0]).xyz[own])
            found += [(place, own[numbers == number]) for number in np.unique(numbers)]
        for seed in range(3):
            room = sum(len(members) for _, members in found) / 10
            codes = [np.zeros(len(self.truth(source)), np.uint8) for source in sources]
            for place, members in map(found.__getitem__, np.random.default_rng(seed).permutation(len(found))):
                if len(members) <= room:
                    room -= len(members)
                    codes[place][members] = self.dataset.classes[self.wanted].code
            sparse = replace(
                self.dataset, splits={"train": [replace(s, labels=c) for s, c in zip(sources, codes, strict=True)]}
            )
            for learner in ("default", "pdf"):
                self.report(
                    f"a tenth, draw {seed}, {learner}",
                    newfound.learn(self.model, sparse, add=self.hidden, learner=learner, seed=seed)[0],
                )

    def val(self) -> None:
        self.report("before", self.model)
        alone = replace(self.dataset, splits={"train": self.dataset.split("val")})
        self.report("validation files alone", newfound.learn(self.model, alone, add=self.hidden)[0])

    def in_turn(self) -> None:
        self.report("before", model := self.model)
        for name in self.hidden:
            self.report(f"after {name}", model := newfound.learn(model, self.dataset, add=name)[0])

    def members(self, split: str, out: Path) -> dict[int, dict[Source, np.ndarray]]:
        """Discovers, and returns each finding's elements in each input, strangest first."""
        sources = {source.files[0].resolve(): source for source in self.dataset.split(split)}
        newfound.discover(self.model, list(sources), out)
        with open_findings(out / "findings.gpkg") as store:
            inputs = {row.id: sources[row.locate(out)[0].resolve()] for row in store.inputs()}
            found: dict[int, dict[Source, np.ndarray]] = {
                n: {} for (n,) in store.sql.execute("SELECT id FROM findings ORDER BY score DESC")
            }
            for number, place, packed in store.sql.execute("SELECT finding, input, runs FROM newfound_members"):
                earlier = found[number].get(inputs[place], np.empty(0, int))
                found[number][inputs[place]] = np.concatenate([earlier, runs.unpack(packed)])
        return found

    def findings(self) -> None:
        sources = self.dataset.split(self.split)
        starts = dict(zip(sources, np.cumsum([0, *(len(self.truth(source)) for source in sources)]), strict=False))
        truth, xyz = (
            np.concatenate([self.truth(s) for s in sources]),
            np.concatenate([laspy.read(s.files[0]).xyz for s in sources]),
        )
        known = np.isin(truth, [self.names.index(item.name) for item in self.model.classes])
        identity, sites = np.zeros(len(truth), int), (xyz[:, :2] // 5000).astype(int) @ (10_000, 1)
        for label, site in set(zip(truth[~known & (truth >= 0)], sites[~known & (truth >= 0)], strict=True)):
            own = (truth == label) & (sites == site)
            identity[own] = identity.max() + objects(xyz[own])
        with tempfile.TemporaryDirectory() as out:
            found = [
                np.concatenate([starts[s] + own for s, own in parts.items()])
                for parts in self.members(self.split, Path(out)).values()
            ]
        top = {
            np.bincount(identity[own][identity[own] > 0]).argmax()
            for own in found[:10]
            if (identity[own] > 0).mean() > 0.5
        }
        held = np.isin(np.arange(len(truth)), np.concatenate(found))
        shares = f"hold {held[truth == self.wanted].mean():.1%} of the class, {held[known].mean():.1%} of known points"
        print(f"| {len(found)} findings | {len(top)} different true objects in the top 10 | {shares} |", flush=True)

    def loop(self) -> None:
        """The reviewer goes down the gallery, and answers for each group with the true class of most of it."""
        truths = {source: self.truth(source) for source in self.dataset.split("train")}
        with tempfile.TemporaryDirectory() as out:
            found, answers = self.members("train", Path(out)), []
            with open_findings(Path(out) / "findings.gpkg", write=True) as store:
                for group in range(1, DECISIONS + 1):
                    ids = [
                        number for (number,) in store.sql.execute('SELECT id FROM findings WHERE "group" = ?', [group])
                    ]
                    votes = Counter(
                        label for number in ids for s, own in found[number].items() for label in truths[s][own].tolist()
                    )
                    if ids:
                        label, count = votes.most_common(1)[0]
                        answers.append(self.names[label] if label >= 0 and count > votes.total() / 2 else DISMISSED)
                        store.decide(ids, "label", answers[-1])
                        print(f"Group {group}: {answers[-1]}, {count:,} of {votes.total():,}", file=sys.stderr)
            self.report(f"loop: {dict(Counter(answers))}", newfound.learn(self.model, out)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenario")
    parser.add_argument("parts", nargs="+", choices=["few", "val", "in-turn", "findings", "loop"])
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    trial = Trial(options.dataset, options.folder, options.scenario, options.split)
    for part in options.parts:
        getattr(trial, part.replace("-", "_"))()


if __name__ == "__main__":
    main()
