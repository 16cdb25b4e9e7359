"""The command line: a thin layer over `newfound.api`, which is imported only when a command runs."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import newfound
from newfound import printing
from newfound.core.errors import NewfoundError, one_line
from newfound.core.isolation import start_reader
from newfound.core.process import keep_no_kernels, tune_process

app = typer.Typer(
    help="Label point clouds and overhead images, find what was never taught, and learn it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
Dataset = Annotated[Path, Argument(metavar="DATASET", help="A dataset file, or a folder of classified LAS/LAZ.")]
Files = Annotated[list[Path], Argument(metavar="FILE...", help="Files, folders or a dataset file.")]
NewModel = Annotated[Path, Option(metavar="MODEL", help="The model file to write.")]
Folder = Annotated[Path, Option(metavar="DIR", help="The folder to write to.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 and so on. By default a GPU, if there is one.")]
FalseAlarms = Annotated[float, Option(metavar="RATE", help="The share of known elements that may be flagged.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")]
Steps = Annotated[int | None, Option(help="Training steps. By default, more for more data.")]
Config = Annotated[Path | None, Option(metavar="FILE", help="Further settings, in TOML.")]
Crs = Annotated[
    str | None,
    Option(
        "--crs",
        metavar="CRS",
        help="For inputs that state none: EPSG:2263, or a unit: feet, or +feet for heights. "
        "force:EPSG:2263 overrules a wrong one.",
    ),
]
Nodata = Annotated[str | None, Option(metavar="VALUE", help="For images that state none; `none` keeps a black edge.")]
Split = Annotated[str, Option(help="train, val or test.")]


def _for_batch(path: Path, device: str | None) -> newfound.Model:
    start_reader("newfound.rasters.reader", "pyproj")  # on another core, while this one imports PyTorch
    model = newfound.load(path, device)
    if not model.kind.repeats_shapes:
        keep_no_kernels()
    return model


@app.command()
def demo(out: Folder = Path("demo"), steps: Steps = None, device: Device = None) -> None:
    """Run the whole loop on a generated town."""
    report = newfound.demo(out, steps=steps, device=device)
    typer.echo(f"Open {report}, or try: newfound review {out / 'lidar' / 'findings'}")


@app.command()
def train(
    dataset: Dataset,
    out: NewModel,
    hide: Annotated[str | None, Option(metavar="A,B", help="Classes to keep unknown.")] = None,
    hidden_as: Annotated[str | None, Option(help="removed (the default) or unlabelled.")] = None,
    backbone: Annotated[
        str | None,
        Option(metavar="NAME", help="Points: voxel, point-transformer, ... Rasters: unet or a timm encoder."),
    ] = None,
    detector: Annotated[
        str | None, Option(metavar="NAME", help="fused (the default), pdf, coreseg, knn, msp, ...")
    ] = None,
    steps: Steps = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    config: Config = None,
    device: Device = None,
) -> None:
    """Train a model and set its threshold. Run it again to resume."""
    chosen = {"hide": hide, "hidden_as": hidden_as, "backbone": backbone, "detector": detector}
    model = newfound.train(dataset, out, **chosen, steps=steps, seed=seed, config=config, device=device)
    printing.saved(model)


@app.command()
def predict(
    model: Model,
    files: Files,
    out: Folder,
    false_alarms: FalseAlarms = 0.02,
    set_classification: Annotated[
        bool, Option("--set-classification", help="Fill in Classification codes 0 and 1.")
    ] = False,
    replace: Annotated[str, Option(metavar="CODES", help="Further codes to fill in, such as 3,4,5.")] = "",
    crs: Crs = None,
    nodata: Nodata = None,
    scheduler: Scheduler = None,
    device: Device = None,
) -> None:
    """Label files, and score how unknown each point or pixel is."""
    codes = replace.replace(",", " ").split()
    if not all(code.isdecimal() and int(code) < 256 for code in codes):
        raise NewfoundError(f"--replace takes codes from 0 to 255, such as 3,4,5, and not '{replace}'")
    options: dict[str, Any] = {"set_classification": set_classification, "replace": map(int, codes)}
    options |= {"crs": crs, "nodata": nodata}
    printing.summaries(
        newfound.predict(
            _for_batch(model, device), files, out, **options, false_alarms=false_alarms, scheduler=scheduler
        )
    )


@app.command()
def evaluate(
    model: Model,
    dataset: Dataset,
    split: Split = "test",
    json: Annotated[Path | None, Option(metavar="FILE", help="Write every figure here.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with pictures here.")] = None,
    false_alarms: FalseAlarms = 0.02,
    device: Device = None,
) -> None:
    """Score a model against labels."""
    printing.evaluation(
        newfound.evaluate(
            model, dataset, split=split, json=json, report=report, false_alarms=false_alarms, device=device
        )
    )


@app.command()
def discover(
    model: Model,
    files: Files,
    out: Folder,
    false_alarms: FalseAlarms = 0.02,
    crs: Crs = None,
    nodata: Nodata = None,
    scheduler: Scheduler = None,
    device: Device = None,
) -> None:
    """Predict, and list the unknown objects in findings.gpkg."""
    options: dict[str, Any] = {"false_alarms": false_alarms, "crs": crs, "nodata": nodata, "scheduler": scheduler}
    found = newfound.discover(_for_batch(model, device), files, out, **options)
    printing.summaries(found.summaries)
    typer.echo(f"{found.findings} findings in {found.groups} groups: {found.path}. Next: newfound review {out}")


@app.command()
def review(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that discover wrote.")],
    port: Annotated[int, Option(min=0, max=65535, help="By default, any free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Name or dismiss findings on a local page."""
    from newfound.findings.server import serve  # as `newfound.review`, without waiting for PyTorch

    serve(folder, port, browser)


@app.command()
def learn(
    model: Model,
    data: Annotated[Path, Argument(metavar="DATASET|DIR", help="A dataset, or a folder of reviewed findings.")],
    out: NewModel,
    add: Annotated[str | None, Option(metavar="A,B", help="The dataset's classes to learn.")] = None,
    learner: Annotated[
        str, Option(metavar="NAME", help="default, pdf, finetune, feature-extraction, lwf or real.")
    ] = "default",
    temperature: Annotated[float, Option(help="Of the old model's soft labels, for default and pdf.")] = 1.0,
    steps: Steps = None,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Teach a model new classes without the old labels."""
    options: dict[str, Any] = {"add": add, "learner": learner, "temperature": temperature, "steps": steps, "seed": seed}
    learned, figures = newfound.learn(model, data, out, **options, device=device)
    printing.learning(figures)
    printing.saved(learned)


@app.command()
def calibrate(model: Model, dataset: Dataset, out: NewModel, device: Device = None) -> None:
    """Reset the threshold from labelled data of a new survey."""
    printing.saved(newfound.calibrate(model, dataset, out, device=device))


@app.command()
def benchmark(
    dataset: Dataset,
    out: Folder,
    hide: Annotated[
        list[str] | None, Option(metavar="A|NAME=A,B|none", help="A scenario; may be repeated. By default, each class.")
    ] = None,
    detectors: Annotated[str | None, Option(metavar="A,B|all", help="A name may carry options: pdf:gbd=false.")] = None,
    learners: Annotated[
        str | None, Option(metavar="A,B|all", help="Also learn the hidden classes, with these.")
    ] = None,
    protocols: Annotated[str, Option(metavar="A,B", help="removed, unlabelled, exhaustive.")] = "removed",
    seeds: Annotated[int, Option(min=1, help="How many.")] = 1,
    split: Split = "test",
    recipe: Annotated[str | None, Option(metavar="NAME", help="A paper's table; DATASET is its data's folder.")] = None,
    steps: Steps = None,
    config: Config = None,
    device: Device = None,
) -> None:
    """Hide classes in turn and compare methods. Run it again to resume."""
    grid: dict[str, Any] = {"hide": hide, "detectors": detectors, "learners": learners, "protocols": protocols}
    options: dict[str, Any] = {"seeds": seeds, "split": split, "recipe": recipe, "steps": steps, "config": config}
    if newfound.benchmark(dataset, out, **grid, **options, device=device):
        typer.echo((out / "results.md").read_text(encoding="utf-8"))


@app.command()
def info(
    path: Annotated[Path, Argument(metavar="MODEL|DATASET|FILE")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    crs: Crs = None,
) -> None:
    """Describe a model, a dataset or a file."""
    facts = newfound.info(path, crs=crs)
    typer.echo(json.dumps(facts, indent=2, ensure_ascii=False) if as_json else printing.outline(facts))


def main() -> None:
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be text in any encoding
    try:
        app(prog_name="newfound")
    except (NewfoundError, OSError, MemoryError) as error:
        printing.summaries(getattr(error, "summaries", []))
        advice = "; use smaller inputs or a smaller inputs.tile" if isinstance(error, MemoryError) else ""
        typer.echo(f"error: {one_line(error)}{advice}", err=True)
        sys.exit(2)
