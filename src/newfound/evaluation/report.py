"""Self-contained HTML reports."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2
import numpy as np

from newfound.core.classes import UNKNOWN_COLOUR
from newfound.core.files import encoded
from newfound.evaluation.evaluate import Evaluation
from newfound.evaluation.pictures import literal, plot, plot_png, png
from newfound.evaluation.tables import evaluation_tables, number, percent


def page(template: str, **values: Any) -> bytes:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "pages"), autoescape=True)
    pages.filters |= {"number": number, "percent": percent}
    pages.filters["embedded"] = lambda picture: "data:image/png;base64," + base64.b64encode(picture).decode()
    return encoded(pages.get_template(template).render(unknown_colour=UNKNOWN_COLOUR, **values))


def report_page(title: str, evaluations: Mapping[str, Evaluation]) -> bytes:
    """One page, with a section for each evaluation under its heading."""
    sections = [
        {
            "heading": heading,
            "figures": evaluation.figures,
            "known": evaluation.classes[: evaluation.tally.known],
            "tables": evaluation_tables(evaluation.figures),
            "views": evaluation.views,
            "plots": _curves(evaluation) + mixture_plots(evaluation),
            "confusion": _confusion(evaluation),
            "pictures": {name: png(picture) for name, picture in evaluation.explanation.pictures.items()},
        }
        for heading, evaluation in evaluations.items()
    ]
    return page("report.html", title=title, sections=sections)


def _curves(evaluation: Evaluation) -> list[bytes]:
    tally, figures = evaluation.tally, evaluation.figures
    if not figures["unknown"]:
        return []
    square: dict[str, Any] = {"xlim": (0, 1), "ylim": (0, 1.02)}
    roc = plot(title="ROC", xlabel="False alarms", ylabel="Recall", **square)
    precise = plot(title="Precision and recall", xlabel="Recall", ylabel="Precision", **square)
    lines = []
    for label in sorted(label for label in tally.histograms if label >= tally.known):
        alarms, recall, precision = tally.ranking([label]).curve()
        lines += roc.plot(np.append(0, alarms), np.append(0, recall))
        lines[-1].set_gid(literal(evaluation.classes[label].name))
        precise.plot(recall, precision)
    roc.axvline(figures["false_alarms"], color="grey", linestyle=":")
    roc.legend(lines, [line.get_gid() for line in lines], frameon=False, loc="lower right")
    return [plot_png(roc), plot_png(precise)]


def mixture_plots(evaluation: Evaluation) -> list[bytes]:
    if evaluation.explanation.mixture is None:
        return []
    values, mixture = evaluation.explanation.mixture
    axes = plot(title="GBD's edge weights in one crop", xlabel="Weight", ylabel="Density")
    _, edges, _ = axes.hist(values, 60, density=True, color="lightgrey")
    x = np.linspace(edges[0], edges[-1], 400)
    for weight, middle, variance in mixture:
        axes.plot(x, weight * np.exp(-((x - middle) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance))
    return [plot_png(axes)]


def _confusion(evaluation: Evaluation) -> list[tuple[str, list[float]]]:
    rows = zip(evaluation.classes, evaluation.tally.confusion(), strict=True)
    return [(item.name, (row / row.sum()).tolist()) for item, row in rows if row.any()]
