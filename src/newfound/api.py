"""What users call. Each command of the command line is the function of the same name."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from newfound.core.command import one_command, warn
from newfound.core.errors import NewfoundError
from newfound.core.files import PathLike, json_bytes
from newfound.core.kind import KINDS
from newfound.core.outputs import LOCK, Claim, check_not_inputs, locked
from newfound.core.results import OutputOptions
from newfound.core.settings import Settings, read_toml
from newfound.core.source import Source
from newfound.datasets.census import describe_dataset
from newfound.datasets.dataset import Dataset
from newfound.datasets.inputs import Files, gather
from newfound.model.file import check_model_output, format_version, is_model, lineage_step, read_model
from newfound.model.model import Model, Prediction
from newfound.prediction.batch import predict_batch
from newfound.prediction.summary import BatchError, Summary
from newfound.scoring.calibration import DEFAULT_FALSE_ALARMS, threshold
from newfound.training.launch import is_main_process

if TYPE_CHECKING:
    from newfound.findings.discover import Discovery

__all__ = ["Dataset", "Model", "Prediction"]
Names = str | Iterable[str]
Config = PathLike | Mapping[str, Any] | None


def load(model: PathLike | Model, device: str | None = None) -> Model:
    """Open a model file. `device` is "cpu", "cuda" and so on; by default a GPU is used if there is one."""
    if isinstance(model, Model):
        return model if device is None else Model(model.card, model.network, model.bank, device)
    return Model.load(model, device)


@one_command()
def train(
    dataset: PathLike | Dataset,
    out: PathLike | None = None,
    *,
    hide: Names | None = None,
    hidden_as: str | None = None,
    backbone: str | None = None,
    detector: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    config: Config = None,
    device: str | None = None,
) -> Model:
    """Train and calibrate a model, and save it if `out` is given. Arguments override `config`."""
    from newfound.training.prepared import prepare_data
    from newfound.training.train import train_model

    given = {"hide": _names(hide), "hidden_as": hidden_as, "backbone": backbone, "detector": detector}
    settings = _settings(config, given | {"steps": steps, "seed": seed})
    data = Dataset.open(dataset)
    is_main = is_main_process(settings.training)
    with _workplace(out, data.paths, is_main) as work:
        with prepare_data(data, settings, work) as prepared:
            model, _ = train_model(prepared, settings, device)
        return _saved(model, out if is_main else None)


@one_command()
def predict(
    model: PathLike | Model,
    files: Files,
    out: PathLike,
    *,
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    set_classification: bool = False,
    replace: Iterable[int] = (),
    crs: str | None = None,
    nodata: float | str | None = None,
    scheduler: str | None = None,
    device: str | None = None,
) -> list[Summary]:
    """Label files, folders or a dataset file's inputs into the folder `out`.

    If an input fails, the others are finished and then a `NewfoundError` is raised, with `.summaries`.
    """
    model, replaced = load(model, device), sorted(replace)
    if replaced and not set_classification:
        raise NewfoundError("--replace names codes for --set-classification to overwrite; give that too")
    if set_classification and not model.kind.has_classification:
        raise NewfoundError("--set-classification is for point clouds; leave it out")
    options = OutputOptions(model.classes, threshold(false_alarms), (0, 1, *replaced) if set_classification else ())
    sources = gather(files, model.kind.name, Path(out), crs, nodata)
    with predict_batch(model, sources, Path(out), options, scheduler) as (summaries, _):
        if any(summary.error for summary in summaries):
            raise BatchError(summaries)
    return summaries


@one_command()
def evaluate(
    model: PathLike | Model,
    dataset: PathLike | Dataset,
    *,
    split: str = "test",
    json: PathLike | None = None,
    report: PathLike | None = None,
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    device: str | None = None,
) -> dict[str, Any]:
    """Score a model on a split. Returns the figures that `json` would hold."""
    from newfound.evaluation import evaluate as scoring

    model, data = load(model, device), Dataset.open(dataset)
    if json and report and Path(json).resolve() == Path(report).resolve():
        raise NewfoundError(f"{json}: is named for both --json and --report; give each its own file")
    claims = {path: Claim.of_file(Path(path), "evaluate") for path in (json, report) if path}
    check_not_inputs(map(Path, claims), _inputs(model, data))
    for claim in claims.values():
        claim.check()
    evaluation = scoring.evaluate(model, data, split, false_alarms, pictures=8 if report else 0)
    if json:
        claims[json].write(json_bytes(evaluation.figures))
    if report:
        from newfound.evaluation.report import report_page

        title = model.path.name if model.path else "Evaluation"
        heading = f"{Path(data.name).name}, on {evaluation.figures['measured_on']}"
        claims[report].write(report_page(title, {heading: evaluation}))
    return evaluation.figures


@one_command()
def calibrate(
    model: PathLike | Model, dataset: PathLike | Dataset, out: PathLike | None = None, *, device: str | None = None
) -> Model:
    """Reset the threshold from a new survey's labelled data: its [[val]], or else its [[train]]."""
    from newfound.evaluation.provenance import select_labels

    model, data = load(model, device), Dataset.open(dataset)
    if out is not None:
        _check_model_output(Path(out), _inputs(model, data))
    chosen = select_labels(model, data, "val" if "val" in data.splits else "train", set_aside=True)
    for source in chosen.sources:
        model.extent(source)
        model.check(source)
    if chosen.is_training_data:
        warn(f"{data.name}: holds the model's own training data, so the new threshold will flag too much elsewhere")
    step = lineage_step("calibrate", data.name, (), validated_on=chosen.sources, parent=model.checksum)
    known = model.known_scores(chosen.sources, chosen.labellings)
    fitted = model.with_card(lineage=[*model.card.lineage, step]).calibrated(known)
    return _saved(fitted, out)


@one_command()
def learn(
    model: PathLike | Model,
    data: PathLike | Dataset,
    out: PathLike | None = None,
    *,
    add: Names | None = None,
    learner: str = "default",
    steps: int | None = None,
    seed: int = 0,
    temperature: float = 1.0,
    device: str | None = None,
) -> tuple[Model, dict[str, Any]]:
    """Teach new classes: those named in `add` from a dataset, or the decisions in a folder of findings.

    Returns the new model, and figures of how well it learned and how far the old classes moved.
    """
    from newfound.findings.new_labels import is_findings, labels_from_findings
    from newfound.training.learn import Options, labels_from_dataset, learn_labels

    model = load(model, device)
    options = Options.parse({"learner": learner, "steps": steps, "seed": seed, "temperature": temperature}, "options")
    dataset = data if isinstance(data, Dataset) or not is_findings(Path(data)) else None
    opened = None if dataset is None else Dataset.open(dataset)
    with _workplace(out, _inputs(model, opened), is_main=True) as work:
        if opened:
            labels = labels_from_dataset(model, opened, _names(add) or [])
        elif add:
            raise NewfoundError(f"{data}: holds findings, whose labels name the new classes; leave out --add")
        else:
            labels = labels_from_findings(model, Path(str(data)), work.parent)
        learned, figures = learn_labels(model, labels, options, work)
        return _saved(learned, out), figures


@one_command()
def discover(
    model: PathLike | Model,
    files: Files,
    out: PathLike,
    *,
    false_alarms: float = DEFAULT_FALSE_ALARMS,
    crs: str | None = None,
    nodata: float | str | None = None,
    scheduler: str | None = None,
    device: str | None = None,
) -> Discovery:
    """Predict, and write the unknown objects, ranked and grouped, to `findings.gpkg` in `out`."""
    from newfound.findings.discover import discover_findings

    model = load(model, device)
    sources = gather(files, model.kind.name, Path(out), crs, nodata)
    return discover_findings(model, sources, Path(out), false_alarms, scheduler)


def review(folder: PathLike, *, port: int = 0, browser: bool = True) -> None:
    """Serve the review page for a folder that `discover` wrote, until interrupted."""
    from newfound.findings.server import serve

    serve(Path(folder), port, browser)


@one_command()
def benchmark(
    dataset: PathLike | Dataset,
    out: PathLike,
    *,
    hide: Iterable[str] | None = None,
    detectors: Names | None = None,
    learners: Names | None = None,
    protocols: Names = "removed",
    seeds: int = 1,
    split: str = "test",
    recipe: str | None = None,
    steps: int | None = None,
    config: Config = None,
    device: str | None = None,
) -> list[dict[str, Any]]:
    """Hide each class or group in turn and score each method, or run a paper's table. Returns a row for each run."""
    from newfound.evaluation.benchmark import run_benchmark
    from newfound.evaluation.grid import grid_cells
    from newfound.papers.recipes import open_recipe

    settings = _settings(config, {"steps": steps})
    if recipe:
        if hide or detectors or learners or seeds != 1 or protocols != "removed" or isinstance(dataset, Dataset):
            raise NewfoundError("a recipe sets its own classes, methods and protocol; give it just the data's folder")
        data, cells = open_recipe(recipe, Path(dataset), settings.model_dump(exclude_unset=True))
    else:
        data, hidden = Dataset.open(dataset), [hide] if isinstance(hide, str) else list(hide or ())
        methods = _names(detectors) or [settings.detector], _names(learners) or []
        cells = list(grid_cells(data, settings, hidden, _names(protocols) or [], *methods, seeds))
    return run_benchmark(data, Path(out), cells, split, device)


@one_command()
def demo(out: PathLike = "demo", *, steps: int | None = None, device: str | None = None) -> Path:
    """Generate a town, take it through the whole loop, and return the path of the report."""
    from newfound.town.run import run_demo

    return run_demo(Path(out), steps, device)


@one_command()
def info(path: PathLike, *, crs: str | None = None) -> dict[str, Any]:
    """Describe a model, a dataset or an input file."""
    path = Path(path)
    if not path.exists():
        raise NewfoundError(f"{path}: no such file or folder; check the path")
    if path.suffix.lower() == ".safetensors" or is_model(path):
        card, tensors = read_model(path)
        return {
            "format": format_version(path),
            "kind": card.kind,
            "classes": {item.name: item.code for item in card.classes},
            "backbone": card.settings.backbone,
            "detector": card.settings.detector,
            "parameters": sum(tensor.numel() for name, tensor in tensors.items() if name.startswith("network.")),
            "detector_options": card.settings.detector_options,
            "scoring": card.scoring.model_dump(),
            "inputs": card.spec,
            "steps": card.settings.steps,
            "hidden": card.settings.hide,
            "hidden_as": card.settings.hidden_as,
            "lineage": [step.model_dump(exclude={"trained_on", "validated_on"}) for step in card.lineage],
        }
    if path.is_dir() or path.suffix.lower() == ".toml":
        return describe_dataset(Dataset.open(path))
    source = Source(path.name, (path,), crs=crs)
    return {"kind": source.kind, **KINDS[source.kind].describe(source)}


def _names(given: Names | None) -> list[str] | None:
    if isinstance(given, str):
        return [name.strip() for name in given.split(",") if name.strip()]
    return None if given is None else list(given)


def _settings(config: Config, overrides: dict[str, Any]) -> Settings:
    table = dict(config) if isinstance(config, Mapping) else read_toml(Path(config)) if config else {}
    Settings.parse(table, "config" if isinstance(config, Mapping) else config)
    return Settings.parse(table | {name: value for name, value in overrides.items() if value is not None}, "options")


def _inputs(model: Model, dataset: Dataset | None) -> list[Path]:
    return [*([model.path] if model.path else []), *(dataset.paths if dataset else [])]


def _check_model_output(out: Path, inputs: list[Path]) -> None:
    check_not_inputs([out], inputs)
    check_model_output(out)


@contextmanager
def _workplace(out: PathLike | None, inputs: list[Path], is_main: bool) -> Iterator[Path]:
    """A folder for checkpoints beside `out`. It outlives a kill, so that running again resumes."""
    if out is None:
        with TemporaryDirectory() as folder:
            yield Path(folder)
        return
    state = Path(out).with_name(f".{Path(out).name}.checkpoints")
    if not is_main:
        yield state
        return
    _check_model_output(Path(out), inputs)
    with locked(state, Path(out)):
        yield state
        for path in state.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name != LOCK:
                path.unlink()


def _saved(model: Model, out: PathLike | None) -> Model:
    if out is not None:
        model.save(out)
    return model
