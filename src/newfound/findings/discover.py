"""Predicts, and turns what was flagged into ranked, grouped findings."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from newfound.core.console import say
from newfound.core.kind import Style
from newfound.core.source import Source
from newfound.datasets.patterns import OUR_FOLDER
from newfound.findings.decisions import FILE_NAME, open_findings
from newfound.findings.geopackage import Input, write_findings
from newfound.findings.objects import find_objects
from newfound.findings.pieces import note_pieces
from newfound.model.batch import BatchError, Summary, predict_batch
from newfound.model.calibration import threshold
from newfound.model.model import Model

_SAMPLED_BYTES = 1 << 16


@dataclass
class Discovery:
    path: Path
    findings: int
    groups: int
    summaries: list[Summary]


def content(source: Source) -> str:
    """Tells whether an input is still the same, even after it has been copied: its size and some of its bytes."""
    total = hashlib.sha256()
    for path in source.paths:
        size = path.stat().st_size
        with path.open("rb") as stream:
            for place in range(8):
                stream.seek(max(size - _SAMPLED_BYTES, 0) * place // 7)
                total.update(stream.read(_SAMPLED_BYTES) + str(size).encode())
    return total.hexdigest()[:16]


def discover_findings(
    model: Model, sources: Sequence[Source], out: Path, false_alarms: float, scheduler: str | None
) -> Discovery:
    path, style = out / FILE_NAME, Style(model.classes, threshold(false_alarms))
    if path.exists():
        with open_findings(path):  # refuse someone else's file before the work, not after it
            pass
    summaries, tasks = predict_batch(model, sources, out, style, scheduler, note_pieces)
    if not tasks:
        raise BatchError(summaries)
    findings = find_objects(model, tasks)
    classes = [{"name": item.name, "colour": item.colour} for item in model.classes]
    facts = {"kind": model.kind.name, "classes": classes, "threshold": style.threshold}
    inputs = [Input(task.source, task.layout, task.notes, content(task.source)) for task in tasks]
    if kept := write_findings(path, inputs, findings, facts):
        say(f"{kept} earlier decisions match no finding now; they are kept as they were.")
    with open_findings(path) as db:
        used = {
            name for (name,) in db.execute("SELECT notes FROM newfound_members UNION SELECT notes FROM newfound_inputs")
        }
    for notes in (out / OUR_FOLDER).glob("*.notes"):
        if notes.name not in used:
            notes.unlink()
    if any(summary.error for summary in summaries):
        raise BatchError(summaries)
    return Discovery(path, len(findings), len({found.group for found in findings}), summaries)
