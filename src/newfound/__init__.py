"""Open-world semantic segmentation for point clouds and overhead images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from newfound.core.errors import NewfoundError
from newfound.core.process import tune_process

if TYPE_CHECKING:
    from newfound.api import (
        Dataset,
        Model,
        Prediction,
        benchmark,
        calibrate,
        demo,
        discover,
        evaluate,
        info,
        learn,
        load,
        predict,
        review,
        train,
    )

__all__ = [
    "Dataset",
    "Model",
    "NewfoundError",
    "Prediction",
    "benchmark",
    "calibrate",
    "demo",
    "discover",
    "evaluate",
    "info",
    "learn",
    "load",
    "predict",
    "review",
    "train",
    "tune_process",
]


def __getattr__(name: str) -> Any:
    """Import the API, and with it PyTorch, on first use, so that `newfound --help` is quick."""
    if name in __all__:
        return getattr(import_module("newfound.api"), name)
    raise AttributeError(f"module 'newfound' has no attribute {name!r}")
