"""What a user can set in a `--config` file, and reading of TOML files against a schema."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from newfound.core.errors import NewfoundError, not_one_of, one_line

MAX_TOML_BYTES = 16 << 20
CropSize = Annotated[int, Field(ge=32, le=2048, multiple_of=32)]  # voxels or pixels to a side
Schedule = Literal["cosine", "steps", "warm-steps", "last-step", "one-cycle", "thirds"]


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise NewfoundError(f"{path}: no such file; check the path")
    if path.stat().st_size > MAX_TOML_BYTES:
        raise NewfoundError(f"{path}: over {MAX_TOML_BYTES >> 20} MiB, which no TOML file here should be")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise NewfoundError(f"{path}: not UTF-8 text; give a TOML file saved as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        hint = "; write paths with / in place of \\" if "\\" in str(error) or "hex" in str(error) else ""
        raise NewfoundError(f"{path}: not valid TOML: {one_line(error)}{hint}") from error


class Schema(BaseModel, extra="forbid"):
    """A table whose mistakes are reported in one line, with the nearest valid key."""

    @classmethod
    def parse(cls, table: Mapping[str, Any], where: object) -> Self:
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
            keys = [part for part in first["loc"] if isinstance(part, str) and "[" not in part]
            if first["type"] != "extra_forbidden":
                raise NewfoundError(f"{where}: {'.'.join(keys)}: {first['msg']}") from error
            schema: Any = cls
            for key in keys[:-1]:
                annotation = schema.model_fields[key].annotation
                schema = (*get_args(annotation), annotation)[0]
            valid = [field.alias or name for name, field in schema.model_fields.items()]
            raise NewfoundError(f"{where}: {not_one_of('key', keys[-1], valid)}") from error


class Inputs(Schema):
    """Overrides of what is otherwise chosen from the data."""

    voxel: PositiveFloat | None = None  # points, in metres
    channels: list[Literal["returns", "intensity", "normals", "colour"]] | None = None  # points
    pixel_size: PositiveFloat | None = None  # rasters, in metres
    height_range: tuple[float, float] | None = None  # rasters: the heights that are scaled to 0 and 1
    preparation: Literal["pt-s3dis", "st-s3dis", "pt-scannet", "st-scannet", "coreseg"] | None = None  # a paper's
    cell: Literal[1, 2, 4] | None = None  # rasters: pixels to a side of the element that the network labels
    tile: Annotated[int, Field(ge=64, le=4096, multiple_of=32)] | None = None  # voxels or pixels to a side


class Training(Schema):
    batch: PositiveInt | None = None  # crops in a step, over all devices
    crop: CropSize | None = None
    learning_rate: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.02
    epochs: PositiveInt | None = None  # in place of `steps`
    generated: Annotated[float, Field(ge=0, le=1)] | None = None  # points: the share of crops with generated things
    variety: Annotated[float, Field(ge=0, le=1)] | None = None  # points: how often crops are changed far
    tune_encoder: bool | None = None  # rasters: whether a pretrained encoder's later layers are trained too
    loss: Literal["iou", "entropy"] = "iou"
    class_weights: dict[str, PositiveFloat] = {}
    optimiser: Literal["adamw", "adam", "sgd", "muon"] | None = None
    schedule: Schedule = "cosine"
    devices: PositiveInt = 1
    nodes: PositiveInt = 1

    def crops_per_device(self) -> int:
        return -(-(self.batch or 1) // (self.devices * self.nodes))


class Settings(Schema):
    backbone: str | None = None
    weights: str = "pretrained"  # or "none", or a file
    width: PositiveInt | None = None  # of the backbone's first level
    detector: str = "fused"
    detector_options: dict[str, Any] = {}
    steps: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    hide: list[str] = []
    hidden_as: Literal["removed", "unlabelled"] = "removed"
    inputs: Inputs = Inputs()
    training: Training = Training()
