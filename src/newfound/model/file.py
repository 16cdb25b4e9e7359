"""The model file: safetensors, with a card of JSON in its metadata. Nothing in it is ever executed."""

import hashlib
import json
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from newfound.core.classes import Class
from newfound.core.errors import NewfoundError, one_line
from newfound.core.files import atomic, encoded
from newfound.core.identity import identities
from newfound.core.outputs import check_replaceable
from newfound.core.settings import Settings
from newfound.core.source import Source
from newfound.model.migration import migrate
from newfound.scoring.calibration import Calibration
from newfound.scoring.stages import Scoring

FORMAT_VERSION = 3


class Step(BaseModel):
    """One command in a model's history."""

    command: str
    data: str  # the name of the dataset file or folder, without its path
    date: str
    classes: list[str]  # those that it taught
    method: str = ""
    parent: str | None = None  # the checksum of the model that it started from
    # Since format 3: digests of each input, by which `evaluate` tells them from test data.
    trained_on: list[str] = []
    validated_on: list[str] = []
    set_aside: bool = False  # whether blocks of the training inputs were kept for validation


def lineage_step(
    command: str,
    data: str,
    classes: Sequence[Class],
    trained_on: Sequence[Source] = (),
    validated_on: Sequence[Source] = (),
    **more: Any,
) -> Step:
    return Step(
        command=command,
        data=encoded(Path(data).name).decode(),
        date=str(date.today()),
        classes=[item.name for item in classes],
        trained_on=identities(trained_on),
        validated_on=identities(validated_on),
        **more,
    )


class Card(BaseModel):
    """Every value that prediction uses. None is left to the code's defaults."""

    kind: str
    classes: tuple[Class, ...]
    spec: dict[str, Any]
    settings: Settings
    scoring: Scoring
    taught_other: bool  # whether it has an output for "none of these"
    exhaustive: bool  # whether real elements taught that output, and not generated ones alone
    calibration: Calibration | None = None
    lineage: list[Step] = []


def checksum(card: str, tensors: dict[str, Tensor]) -> str:
    total = hashlib.sha256(card.encode())
    for name in sorted(tensors):
        total.update(tensors[name].detach().cpu().contiguous().numpy().tobytes())
    return total.hexdigest()[:16]


def check_model_output(path: Path) -> None:
    """Only an undamaged model of ours is replaced. Its checksum is its receipt."""

    def objection(path: Path) -> str | None:
        try:
            read_model(path)
        except NewfoundError:
            return "exists and is not a model as this release of newfound wrote it"
        return None

    check_replaceable(path, objection)


def write_model(path: Path, card: Card, tensors: dict[str, Tensor]) -> None:
    check_model_output(path)
    text = card.model_dump_json()
    metadata = {"newfound_format": str(FORMAT_VERSION), "card": text, "checksum": checksum(text, tensors)}
    packed = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic(path) as partial:
        partial.write_bytes(safetensors.torch.save(packed, metadata))


def is_model(path: Path) -> bool:
    """Whether a file starts as a safetensors file does, whatever its name."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(24)[8:] == b'{"__metadata__":'


def format_version(path: Path) -> int:
    with safetensors.safe_open(path, "pt") as stored:
        return int(stored.metadata()["newfound_format"])


def read_model(path: Path) -> tuple[Card, dict[str, Tensor]]:
    if not path.is_file():
        raise NewfoundError(f"{path}: no such model file; make one with `newfound train`")
    try:
        with safetensors.safe_open(path, "pt") as stored:
            metadata = stored.metadata() or {}
            if "newfound_format" not in metadata:
                raise NewfoundError(f"{path}: is not a newfound model; make one with `newfound train`")
            if (version := int(metadata["newfound_format"])) > FORMAT_VERSION:
                raise NewfoundError(
                    f"{path}: has format {version}, newer than this release's {FORMAT_VERSION}; upgrade newfound"
                )
            tensors = {name: stored.get_tensor(name).clone() for name in stored.keys()}  # noqa: SIM118
        if checksum(metadata["card"], tensors) != metadata["checksum"]:
            raise ValueError("its checksum does not match")
        card = json.loads(metadata["card"])
        if version < FORMAT_VERSION:
            card, tensors = migrate(card, tensors, version)
        return Card.model_validate(card), tensors
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise NewfoundError(f"{path}: is damaged or not a model ({one_line(error)[:120]}); copy it again") from error
