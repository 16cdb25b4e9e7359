"""Brings a model of format 1 or 2 up to date.

Those held only the options that a user had given, and took the rest from the code. This file has the values that the
code had then. They describe the past, so they never change.
"""

from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]

_TUNING = dict.fromkeys(("steps", "learning_rate", "batch", "crop", "epochs", "weight_decay", "schedule", "starts_at"))
_TUNING |= {"unlabelled_crops": False}
_OPTIONS: dict[str, dict[str, Any]] = {
    "pdf": _TUNING
    | {"alpha": 0.01, "seeds": 20, "seed_pool": 0.01, "margin": 1.5, "radius": None, "cap": 34, "confidence": "msp"}
    | {"cut": "variance", "decoder": "u", "joint": True, "pseudo_labels": True, "gbd": True},
    "coreseg": _TUNING
    | {"learning_rate": 0.01, "width": 6, "match_weight": 0.7, "dropout": 0.0, "rebuild_unlabelled": False}
    | {"spare_crops": 6, "batch": 8, "crop": 64},
    "knn": {"neighbours": 1, "per_class": 500, "smoothing": 4},
    "openmax": {"tail": 100},
    "openpcs": {"components": 16},
    "openipcs": {"components": 16},
    "mc-dropout": _TUNING | {"rate": 0.5, "passes": 5},
    "dmlnet": _TUNING | {"magnitude": 3.0, "pull": 0.01},
    "real": _TUNING | {"outputs": 3, "weight": 0.1},
    "apf": _TUNING | {"pull": 0.1, "adversarial": 0.1},
}
_EVIDENCE = ("descriptors", "frozen", "details", "features", "outliers", "energy", "other")  # in fusion's order
_FUSED_ON_POINTS = {"descriptors": 2, "outliers": 1, "other": 6, "smoothing": 20, "conditional": False}
_FUSED_ON_RASTERS = {
    1: {"descriptors": 1, "frozen": 1.5, "outliers": 1, "energy": 1.5, "other": 12, "smoothing": 60},
    2: {"details": 1.5, "frozen": 2, "features": 2, "outliers": 3, "energy": 1.5, "other": 25, "smoothing": 40},
}
_WIDTHS = {"stratified-transformer": 48, "stratified-transformer-large": 48, "unet": 64}  # and 32 for the others
_TRAINING = {"points": {"batch": 4, "crop": 64}, "rasters": {"batch": 8, "crop": 224}}
_RASTER_SPEC = {"ground_metres": False, "usual": [], "darkest": [], "whitening": None}
_RASTER_SPEC |= dict.fromkeys(("by_pixel", "anchored", "follows_edges"), False)
_SPECS = {"points": {"tallest": None, "encoding": 1}, "rasters": _RASTER_SPEC}
_DIFFUSION = {"points": {}, "rasters": {"edge": 0.04, "conduction": 0.32, "leak": 0.013}}
_DETECTOR = "network.detector."


def migrate(card: dict[str, Any], tensors: Tensors, version: int) -> tuple[dict[str, Any], Tensors]:
    kind, settings = card["kind"], card["settings"]
    is_fused = settings["detector"] == "fused"
    given = {name: value for name, value in settings["detector_options"].items() if value is not None or not is_fused}
    options = (_fused_defaults(kind, version) if is_fused else _OPTIONS.get(settings["detector"], {})) | given

    rounds = max(options.pop("smoothing", 0), 0)
    denoising = min(2, rounds) if is_fused else rounds
    card["scoring"] = {
        "fusion": {"denoising": denoising, "steepness": 2.0, "shift": 1.0, "by_class": False, "logarithm": False},
        "smoothing": {"rounds": rounds - denoising, "voting": 0, "own_say": 0, "diffusion": _DIFFUSION[kind]},
        "class_offsets": is_fused,
    }
    settings["detector_options"] = options
    settings["width"] = settings["width"] or _WIDTHS.get(settings["backbone"], 32)
    settings["training"] |= {name: settings["training"][name] or value for name, value in _TRAINING[kind].items()}
    settings["training"] |= {"generated": 0, "variety": 0, "tune_encoder": True}
    card["exhaustive"] = card["taught_other"]
    card["spec"] = _SPECS[kind] | card.pop("recipe")

    unfitted = {
        f"network.fusion.{name}": torch.zeros(0) for name in ("weights", "scale.mean", "scale.gain", "class_means")
    }
    return card, unfitted | (_split_fused(tensors, options) if is_fused else tensors)


def _fused_defaults(kind: str, version: int) -> dict[str, Any]:
    weights = _FUSED_ON_POINTS if kind == "points" else _FUSED_ON_RASTERS[version] | {"conditional": version == 2}
    return dict.fromkeys(_EVIDENCE, 0) | weights


def _split_fused(tensors: Tensors, options: dict[str, Any]) -> Tensors:
    """The detector was one module. Its parts go to their kinds of evidence, and to fusion."""
    old = {name.removeprefix(_DETECTOR): value for name, value in tensors.items() if name.startswith(_DETECTOR)}
    parts: Tensors = {}
    for name, value in old.items():
        owner, _, rest = name.partition(".")
        if owner == "banks" and options[column := rest.split(".")[0]]:
            parts[f"{column}.prototypes.{rest.partition('.')[2]}"] = value
        elif owner == "probe" and options["outliers"]:
            parts[f"outliers.{name}"] = value
    if options["outliers"]:  # the probe shared the distances' standardisation
        has_details = options["details"] and len(old["banks.details.centres"])
        columns = ["details"] if has_details else ["descriptors", "frozen"]
        for name in ("standardise.mean", "standardise.gain"):
            parts[f"outliers.{name}"] = torch.cat([old[f"banks.{column}.{name}"] for column in columns])
    return (
        {name: value for name, value in tensors.items() if not name.startswith(_DETECTOR)}
        | {f"{_DETECTOR}kinds_of_evidence.{name}": value for name, value in parts.items()}
        | {f"network.fusion.{name}": old[name] for name in ("weights", "scale.mean", "scale.gain")}
    )
