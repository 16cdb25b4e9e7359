"""The demo: train without storage tanks, find them, learn them, and report."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import newfound
from newfound.core.console import say
from newfound.core.outputs import OUR_FOLDER, Claim, locked
from newfound.evaluation.evaluate import Evaluation, evaluate
from newfound.evaluation.report import report_page
from newfound.model.file import check_model_output
from newfound.scoring.calibration import DEFAULT_FALSE_ALARMS
from newfound.town.datasets import NEW_CLASS, write_datasets

_LIDAR_STEPS, _IMAGERY_STEPS = 500, 200
_FROM_SCRATCH = {"weights": "none", "training": {"crop": 128, "learning_rate": 0.01}}  # so nothing is downloaded


def run_demo(out: Path, steps: int | None, device: str | None) -> Path:
    report, folders = Claim.of_file(out / "report.html", "demo"), (out / "lidar", out / "imagery")
    with locked(out / OUR_FOLDER, out):
        report.check()
        for folder in folders:
            check_model_output(folder / "town.safetensors")
            check_model_output(folder / "tanks.safetensors")
        say("Generating a town.")
        _write_town(out)
        report.write(report_page("newfound on a generated town", _run_loops(*folders, steps, device)))
    return out / "report.html"


def _write_town(out: Path) -> None:
    with TemporaryDirectory(dir=out / OUR_FOLDER) as scratch:
        made = sorted(path for folder in write_datasets(Path(scratch)) for path in folder.iterdir())
        with Claim([out / path.relative_to(scratch) for path in made], out, "demo").writing() as partials:
            for path, partial in zip(made, partials, strict=True):
                shutil.move(path, partial)


def _run_loops(lidar: Path, imagery: Path, steps: int | None, device: str | None) -> dict[str, Evaluation]:
    sections = {}
    loops = ("Lidar", lidar, _LIDAR_STEPS, None), ("Orthophoto", imagery, _IMAGERY_STEPS, _FROM_SCRATCH)
    for title, folder, usual, config in loops:
        say(f"\n{title}")
        dataset = newfound.Dataset.open(folder / "dataset.toml")
        model = newfound.train(dataset, folder / "town.safetensors", steps=steps or usual, config=config, device=device)
        sections[f"{title}: storage tanks were never seen"] = evaluate(model, dataset, "test", DEFAULT_FALSE_ALARMS, 1)
        newfound.discover(model, folder / "dataset.toml", folder / "findings")
        learned, _ = newfound.learn(model, folder / "tanks.toml", folder / "tanks.safetensors", add=NEW_CLASS)
        sections[f"{title}: after learning them"] = evaluate(learned, dataset, "test", DEFAULT_FALSE_ALARMS, 1)
    return sections
