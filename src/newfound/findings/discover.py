"""Predicts, and turns what was flagged into ranked, grouped findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from newfound.core.console import say
from newfound.core.outputs import OUR_FOLDER
from newfound.core.results import OutputOptions
from newfound.core.source import Source
from newfound.findings.inputs import Input
from newfound.findings.merge import write_findings
from newfound.findings.objects import Found, find_objects
from newfound.findings.pieces import note_pieces
from newfound.findings.store import FILE_NAME, open_findings
from newfound.model.model import Model
from newfound.prediction.batch import predict_batch
from newfound.prediction.summary import BatchError, Summary
from newfound.prediction.task import Task
from newfound.scoring.calibration import threshold


@dataclass
class Discovery:
    path: Path
    findings: int
    groups: int
    summaries: list[Summary]


def discover_findings(
    model: Model, sources: Sequence[Source], out: Path, false_alarms: float, scheduler: str | None
) -> Discovery:
    path, options = out / FILE_NAME, OutputOptions(model.classes, threshold(false_alarms))
    if path.exists():
        with open_findings(path):  # refuse someone else's file before the work, not after it
            pass
    with predict_batch(model, sources, out, options, scheduler, note_pieces) as (summaries, tasks):
        findings = _store_findings(model, tasks, path) if tasks else []
    if any(summary.error for summary in summaries):
        raise BatchError(summaries)
    return Discovery(path, len(findings), len({found.group for found in findings}), summaries)


def _store_findings(model: Model, tasks: Sequence[Task], path: Path) -> list[Found]:
    findings = find_objects(model, tasks)
    classes = [{"name": item.name, "colour": item.colour} for item in model.classes]
    facts = {"kind": model.kind.name, "classes": classes, "threshold": tasks[0].options.threshold}
    inputs = [Input(task.source, task.extent, task.notes, task.claim.result()["content"]) for task in tasks]
    if kept := write_findings(path, inputs, findings, facts):
        say(f"{kept} earlier decisions match no finding now; they are kept as they were.")
    with open_findings(path) as store:
        used = store.notes_in_use()
    for notes in (path.parent / OUR_FOLDER).glob("*.notes"):
        if notes.name not in used:
            notes.unlink()
    return findings
