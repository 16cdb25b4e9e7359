"""An evaluation's figures as tables of text, for the terminal and the report alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_RANKING = ("auroc", "average_precision", "fpr_at_95")
_RANKING_TITLES = ("AUROC", "Avg. precision", "FPR at 95%")


@dataclass
class Table:
    columns: Sequence[str]
    rows: list[Sequence[str]]


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def _ranking(figures: dict[str, Any] | None) -> list[str]:
    return [number((figures or {}).get(key)) for key in _RANKING]


def evaluation_tables(figures: dict[str, Any]) -> list[Table]:
    known = Table(
        ("Known class", "Elements", "IoU", "False alarms"),
        [
            (name, f"{own['count']:,}", number(own["iou"]), percent(own["false_alarms"]))
            for name, own in figures["classes"].items()
        ],
    )
    count = sum(own["count"] for own in figures["classes"].values())
    known.rows.append(("all known", f"{count:,}", number(figures["miou"]), percent(figures["false_alarms"])))
    unknown = Table(
        ("Unknown class", "Elements", *_RANKING_TITLES, "Recall"),
        [
            (name, f"{own['count']:,}", *_ranking(own), percent(own["recall"]))
            for name, own in figures["unknown_classes"].items()
        ],
    )
    if unknown.rows:
        unknown.rows.append(
            ("all unknown", f"{figures['count'] - count:,}", *_ranking(figures["unknown"]), percent(figures["recall"]))
        )
        unknown.rows.append(("mean over files", "", *_ranking(figures["unknown_per_scene_mean"]), ""))
    files = Table(
        ("File", "mIoU", "AUROC", "False alarms", "Recall"),
        [
            (
                name,
                number(own["miou"]),
                _ranking(own["unknown"])[0],
                percent(own["false_alarms"]),
                percent(own["recall"]),
            )
            for name, own in figures["files"].items()
        ],
    )
    rest = {"Open mIoU": figures["open_miou"], "Unknown IoU": figures["unknown_iou"]}
    rest |= {name.replace("_", " ").capitalize(): value for name, value in figures["diagnostics"].items()}
    more = Table(
        (f"At {figures['false_alarm_setting']:.1%} false alarms", ""),
        [(name, number(value)) for name, value in rest.items()],
    )
    return [table for table in (known, unknown, more, files) if table.rows]
