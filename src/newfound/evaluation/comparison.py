"""A benchmark's results side by side: JSON, Markdown, plots and a page."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from newfound.core.files import encoded, json_bytes
from newfound.evaluation.evaluate import Evaluation
from newfound.evaluation.metrics import Ranking, iou, mean
from newfound.evaluation.pictures import literal, plot, plot_png
from newfound.evaluation.report import mixture_plots, page
from newfound.evaluation.tables import Table

QUANTILES = (0.7, 0.75, 0.8, 0.85, *(np.arange(90, 100) / 100).tolist())  # CoReSeg's, for its threshold
_COLUMNS: dict[str, tuple[Callable[[dict[str, Any]], float | None], str]] = {
    "AUROC": (lambda row: (row["hidden_ranking"] or {}).get("auroc"), ".3f"),
    "Avg. precision": (lambda row: (row["hidden_ranking"] or {}).get("average_precision"), ".3f"),
    "Raw AUROC": (lambda row: (row["raw_ranking"] or {}).get("auroc"), ".3f"),
    "Raw avg. precision": (lambda row: (row["raw_ranking"] or {}).get("average_precision"), ".3f"),
    "Smoothed AUROC": (lambda row: (row["smoothed_ranking"] or {}).get("auroc"), ".3f"),
    "FPR at 95%": (lambda row: (row["hidden_ranking"] or {}).get("fpr_at_95"), ".3f"),
    "mIoU": (lambda row: row["figures"]["miou"], ".3f"),
    "False alarms": (lambda row: row["figures"]["false_alarms"], ".1%"),
    "Worst class": (lambda row: max(own["false_alarms"] or 0 for own in row["figures"]["classes"].values()), ".1%"),
    "Fragmentation": (lambda row: row["figures"]["fragmentation"], ".2f"),
    "Train (s)": (lambda row: row["train_seconds"], ".0f"),
    "Evaluate (s)": (lambda row: row["evaluate_seconds"], ".1f"),
    "All mIoU": (lambda row: row["all_miou"], ".3f"),
    "New mIoU": (lambda row: row["new_miou"], ".3f"),
    "Old mIoU": (lambda row: row["old_miou"], ".3f"),
    "AUPR by scene": (lambda row: (row["figures"]["unknown_per_scene_mean"] or {}).get("average_precision"), ".3f"),
    "AUROC by scene": (lambda row: (row["figures"]["unknown_per_scene_mean"] or {}).get("auroc"), ".3f"),
    "mIoU with unknowns": (lambda row: row["figures"]["miou_counting_unknown"], ".3f"),
}


@dataclass
class Run:
    row: dict[str, Any]
    pictures: dict[str, bytes]

    @classmethod
    def of(cls, row: dict[str, Any], evaluation: Evaluation, hidden: Sequence[str]) -> Run:
        tally, places = evaluation.tally, _places(evaluation, hidden)
        ranking = hidden_ranking(evaluation, hidden)
        figures = ranking.figures()
        # As in PDF's Table 2: the new classes' elements count against the old, and a class never learned scores 0.
        ious = iou(tally.counts.sum(axis=2)[sorted({*range(tally.known), *places})])
        new = [ious[place] if place < tally.known else 0.0 for place in places]
        old = [value for place, value in enumerate(ious) if place not in places]
        row = row | {"all_miou": mean(new + old), "new_miou": mean(new), "old_miou": mean(old)}
        files = evaluation.figures["files"]
        shown = max(evaluation.views, key=lambda name: files[name]["unknown"] is not None, default=None)
        pictures = evaluation.views[shown] if shown else {}
        more = {"hidden_ranking": figures, "sweep": _sweep(ranking) if figures else [], "figures": evaluation.figures}
        return cls(row | more, pictures | dict(zip(["mixture"], mixture_plots(evaluation), strict=False)))

    def stored(self) -> dict[str, Any]:
        return {
            "row": self.row,
            "pictures": {name: base64.b64encode(data).decode() for name, data in self.pictures.items()},
        }

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Run:
        return cls(stored["row"], {name: base64.b64decode(text) for name, text in stored["pictures"].items()})


def _places(evaluation: Evaluation, names: Sequence[str]) -> list[int]:
    return [place for place, item in enumerate(evaluation.classes) if item.name in names]


def hidden_ranking(evaluation: Evaluation, hidden: Sequence[str]) -> Ranking:
    """The scenario's classes against the trained ones; other unknown classes are left out."""
    return evaluation.tally.ranking(_places(evaluation, hidden))


def _sweep(ranking: Ranking) -> list[dict[str, float]]:
    """What each quantile of the known validation scores gives as a threshold."""
    rows = []
    for quantile in QUANTILES:
        hits, alarms = ranking.above(-np.log10(1 - quantile))
        rates = {"recall": hits / ranking.unknown.sum(), "false_alarms": alarms / ranking.known.sum()}
        rows.append({"quantile": quantile, **rates, "precision": hits / max(hits + alarms, 1)})
    return [{name: float(value) for name, value in row.items()} for row in rows]


def comparison_names(protocols: Iterable[str]) -> list[str]:
    return ["results.json", "results.md", "report.html", *map(_bars_name, dict.fromkeys(protocols))]


def _bars_name(protocol: str) -> str:
    return f"auroc-{protocol}.png"


def comparison_files(data: str, runs: Sequence[Run]) -> dict[str, bytes]:
    """The contents for each of `comparison_names`."""
    files, tables, sections = {"results.json": json_bytes([run.row for run in runs])}, {}, {}
    for protocol, own in _grouped(runs, "protocol").items():
        tables[f"Hidden as {protocol}"] = _table(own)
        files[_bars_name(protocol)] = _bars(own, protocol)
        for scenario, seeds in _grouped(own, "hidden").items():
            firsts = {label: same[0] for label, same in _grouped(seeds, "method").items()}
            given = next(iter(firsts.values())).pictures
            views: dict[str, bytes] = {name: given[name] for name in ("input", "truth") if name in given}
            views |= {label: run.pictures["score"] for label, run in firsts.items() if "score" in run.pictures}
            mixtures = [run.pictures["mixture"] for run in firsts.values() if "mixture" in run.pictures]
            sections[f"{scenario} hidden as {protocol}"] = views, [_sweep_plot(firsts), *mixtures[:1]]
    measured_on = " and on ".join(dict.fromkeys(run.row["figures"]["measured_on"] for run in runs))
    parts = [*(f"## {name}\n\n{_markdown(table)}" for name, table in tables.items()), f"Measured on {measured_on}.\n"]
    report = page("comparison.html", title=f"{data}, on {measured_on}", tables=tables, sections=sections)
    return files | {"results.md": encoded("\n".join(parts)), "report.html": report}


def _grouped(runs: Sequence[Run], key: str) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.row[key]].append(run)
    return groups


def _values(runs: Sequence[Run], column: str) -> list[float]:
    return [value for run in runs if (value := _COLUMNS[column][0](run.row)) is not None]


def _columns(row: dict[str, Any], published: bool) -> list[str]:
    """A paper's own conventions apply beside its figures."""
    if row["learner"]:
        return ["All mIoU", "New mIoU", "Old mIoU", "False alarms", "Train (s)"]
    if row["per_scene"]:
        return ["AUPR by scene", "AUROC by scene", "mIoU with unknowns", "Raw AUROC", "Smoothed AUROC", "Train (s)"]
    others = ["Raw AUROC", "Smoothed AUROC"] if published else ["Raw AUROC", "Raw avg. precision"]
    threshold = ["False alarms", "Worst class", "Fragmentation"]
    return ["AUROC", "Avg. precision", *others, "FPR at 95%", "mIoU", *threshold, "Train (s)", "Evaluate (s)"]


def _cell(values: Sequence[float], column: str) -> str:
    style = _COLUMNS[column][1]
    spread = f" ± {np.std(values, ddof=1):{style}}" if len(values) > 1 else ""
    return f"{np.mean(values):{style}}{spread}" if values else "–"


def _table(runs: Sequence[Run]) -> Table:
    """Deviations are over seeds, and in a row of means over the hidden classes."""
    published = any(run.row["published"] for run in runs)
    columns = _columns(runs[0].row, published)
    table = Table(("Hidden", "Method", *columns, *["Published"] * published), [])
    for scenario, own in _grouped(runs, "hidden").items():
        for label, seeds in _grouped(own, "method").items():
            cells = (_cell(_values(seeds, column), column) for column in columns)
            table.rows.append((scenario, label, *cells, *[seeds[0].row["published"]] * published))
    for label, own in _grouped([run for run in runs if run.row["hidden_classes"]], "method").items():
        if len(scenarios := _grouped(own, "hidden").values()) > 1:
            means = ([float(np.mean(v)) for seeds in scenarios if (v := _values(seeds, column))] for column in columns)
            table.rows.append(
                (f"mean of {len(scenarios)}", label, *map(_cell, means, columns, strict=False), *[""] * published)
            )
    return table


def _markdown(table: Table) -> str:
    def escaped(cell: str) -> str:
        return "".join(f"\\{c}" if c in "\\|<>[]*`&" else c for c in cell)

    rows = [map(escaped, table.columns), ["---"] * len(table.columns), *(map(escaped, row) for row in table.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _bars(runs: Sequence[Run], protocol: str) -> bytes:
    axes = plot(8, 3.6, title=f"Hidden as {protocol}", ylabel="AUROC", ylim=(0, 1))
    scenarios, detectors = list(_grouped(runs, "hidden")), _grouped(runs, "method")
    for place, (label, own) in enumerate(detectors.items()):
        heights = [np.mean(_values(_grouped(own, "hidden")[name], "AUROC") or [0]) for name in scenarios]
        axes.bar(
            np.arange(len(scenarios)) + 0.8 * ((place + 0.5) / len(detectors) - 0.5),
            heights,
            0.8 / len(detectors),
            label=label,
        )
    axes.set_xticks(range(len(scenarios)), list(map(literal, scenarios)))
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return plot_png(axes)


def _sweep_plot(runs: dict[str, Run]) -> bytes:
    axes = plot(title="Threshold sweep", xlabel="Quantile of known validation scores", ylabel="Recall", ylim=(0, 1.02))
    for label, run in runs.items():
        axes.plot(*([point[key] for point in run.row["sweep"]] for key in ("quantile", "recall")), ".-", label=label)
    axes.legend(frameon=False, fontsize="small")
    return plot_png(axes)
