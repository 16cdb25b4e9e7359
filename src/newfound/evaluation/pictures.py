"""Top views of elements, and plots, as PNG bytes."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from newfound.core.classes import UNKNOWN_COLOUR, Class

PAPER = (244, 244, 241)
_UNLABELLED = "#D5D5D0"
SCORE_STOPS = np.array([[24, 32, 56], [52, 84, 128], [128, 150, 170], [255, 20, 147], [255, 214, 102]])


def class_colours(classes: Sequence[Class], unknown: int = 1) -> np.ndarray:
    """Rows for the classes, then for unknown ones, and last for no label."""
    colours = [*(item.colour for item in classes), *[UNKNOWN_COLOUR] * unknown, _UNLABELLED]
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)


def score_colours(score: np.ndarray, threshold: float) -> np.ndarray:
    """Blues up to the threshold, then pink to yellow."""
    stops = threshold * np.array([0, 0.5, 0.999, 1, 3])
    return np.stack([np.interp(score, stops, channel) for channel in SCORE_STOPS.T], axis=-1).astype(np.uint8)


class TopView:
    """Which element shows in each pixel of a picture from above: the highest, or else one close by."""

    def __init__(self, xyz: np.ndarray, size: int, aspect: float = 1.0, bounds: Sequence[float] | None = None) -> None:
        """`aspect` is the length of a unit of x in units of y."""
        from scipy.ndimage import distance_transform_edt

        plan = xyz[:, :2] * (aspect, -1)
        low, high = np.percentile(plan, (0.02, 99.98), axis=0)
        if bounds is not None:
            low, high = np.array([bounds[0] * aspect, -bounds[3]]), np.array([bounds[2] * aspect, -bounds[1]])
        pixel = (high - low).max().clip(1e-9) / (size - 1)
        columns, rows = ((high - low) / pixel).astype(int) + 1
        inside = np.flatnonzero(((plan >= low) & (plan <= high)).all(axis=1))
        inside = inside[np.argsort(xyz[inside, 2], kind="stable")]
        x, y = ((plan[inside] - low) / pixel).astype(int).T
        shown = np.full((rows, columns), -1)
        shown[y, x] = inside
        gaps, (near_y, near_x) = distance_transform_edt(shown < 0, return_indices=True)
        spacing = np.mean(shown >= 0).clip(1e-9) ** -0.5
        self.shown = np.where(gaps <= 1.5 * spacing, shown[near_y, near_x], -1)

    def paint(self, colours: np.ndarray) -> np.ndarray:
        return np.vstack([colours, PAPER]).astype(np.uint8)[self.shown]


def png(picture: np.ndarray) -> bytes:
    stream = io.BytesIO()
    Image.fromarray(picture).save(stream, "PNG")
    return stream.getvalue()


def plot(width: float = 4.2, height: float = 3.4, **labels: Any) -> Any:
    """Empty axes. Text on them is never read as a formula."""
    from matplotlib.figure import Figure

    axes = Figure((width, height), dpi=130, layout="constrained").subplots()
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def literal(text: str) -> str:
    """Keeps Matplotlib from reading a name as a formula."""
    return text.replace("$", r"\$")


def plot_png(axes: Any) -> bytes:
    stream = io.BytesIO()
    axes.figure.savefig(stream, format="png")
    return stream.getvalue()
