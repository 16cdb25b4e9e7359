"""Results as text on standard output."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from newfound.evaluation.tables import Table, evaluation_tables, number, percent
from newfound.prediction.summary import LIKELY_CAUSES, MOSTLY_UNKNOWN, Summary

if TYPE_CHECKING:
    from newfound.model.model import Model

_WIDEST = 10_000  # columns


def table(own: Table) -> None:
    """Never wrapped or cut, since it may be going to a file. `Text` keeps a name from being read as markup."""
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as RichTable
    from rich.text import Text

    columns = (Column(Text(title), justify="right" if place else "left") for place, title in enumerate(own.columns))
    grid = RichTable(*columns, box=None, pad_edge=False, header_style=None)
    for row in own.rows:
        grid.add_row(*map(Text, row))
    Console(width=_WIDEST).print(grid, "")


def evaluation(figures: dict[str, Any]) -> None:
    print(f"Measured on {figures['measured_on']}.\n")
    for own in evaluation_tables(figures):
        table(own)


def summaries(results: Sequence[Summary]) -> None:
    done = [summary for summary in results if not summary.error]
    if done:
        rows: list[Sequence[str]] = [
            (
                own.name + " (done before)" * own.skipped,
                f"{own.count:,}",
                *map(percent, (*own.shares.values(), own.unknown)),
            )
            for own in done
        ]
        table(Table(("File", "Elements", *done[0].shares, "unknown"), rows))
    if doubtful := [own.name for own in done if own.unknown > MOSTLY_UNKNOWN]:
        more = f" and {len(doubtful) - 1} more" if len(doubtful) > 1 else ""
        cause = next(text for own in done for text in own.warnings if LIKELY_CAUSES in text).split("; ")[-1]
        print(f"Mostly unknown: {doubtful[0]}{more}; {cause}.\n")


def learning(figures: dict[str, Any]) -> None:
    learned = figures["learned"].items()
    table(
        Table(
            (f"Taught ({figures['measured_on']})", "Recall", "IoU"),
            [(n, percent(o["recall"]), number(o["iou"])) for n, o in learned],
        )
    )
    moved = figures["moved"].items()
    table(
        Table(
            ("Old class", "Now another old class", "Now a new class"),
            [(n, percent(o["to_old"]), percent(o["to_new"])) for n, o in moved],
        )
    )


def saved(model: Model) -> None:
    if model.path:
        print(f"Wrote {model.path}, which knows {', '.join(item.name for item in model.classes)}.")


def outline(facts: dict[Any, Any], indent: str = "") -> str:
    lines = []
    for key, value in facts.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict) and value:
            lines += [f"{indent}{key}:", outline(value, indent + "  ")]
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple | dict) else value
            lines.append(f"{indent}{key}: {'none' if text in (None, '') else text}")
    return "\n".join(lines)
