"""The demo: train without storage tanks, find them, learn them, and report."""

from pathlib import Path

import newfound
from newfound.core.console import say
from newfound.core.errors import NewfoundError
from newfound.evaluation.evaluate import evaluate
from newfound.evaluation.report import write_report
from newfound.model.calibration import DEFAULT_FALSE_ALARMS
from newfound.town.datasets import NEW_CLASS, write_datasets

_STEPS = 200
_FROM_SCRATCH = {"weights": "none", "training": {"crop": 128, "learning_rate": 0.01}}  # so nothing is downloaded


def run_demo(out: Path, steps: int | None, device: str | None) -> Path:
    if not (out / ".newfound-demo").exists():
        if taken := [name for name in ("lidar", "imagery", "report.html") if (out / name).exists()]:
            raise NewfoundError(f"{out / taken[0]}: exists and is not the demo's; choose another --out")
        out.mkdir(parents=True, exist_ok=True)
        (out / ".newfound-demo").touch()
    say("Generating a town.")
    lidar, imagery = write_datasets(out)
    sections = {}
    for title, folder, config in (("Lidar", lidar, None), ("Orthophoto", imagery, _FROM_SCRATCH)):
        say(f"\n{title}")
        dataset = newfound.Dataset.open(folder / "dataset.toml")
        model = newfound.train(
            dataset, folder / "town.safetensors", steps=steps or _STEPS, config=config, device=device
        )
        sections[f"{title}: storage tanks were never seen"] = evaluate(model, dataset, "test", DEFAULT_FALSE_ALARMS, 1)
        newfound.discover(model, folder / "dataset.toml", folder / "findings")
        learned, _ = newfound.learn(model, folder / "tanks.toml", folder / "tanks.safetensors", add=NEW_CLASS)
        sections[f"{title}: after learning them"] = evaluate(learned, dataset, "test", DEFAULT_FALSE_ALARMS, 1)
    write_report(out / "report.html", "newfound on a generated town", sections)
    return out / "report.html"
