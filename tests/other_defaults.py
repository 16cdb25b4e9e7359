"""A later release, in which someone has changed every default."""

import dataclasses
from contextlib import contextmanager

import pytest
from pydantic import BaseModel

from newfound.core.backbone import Backbone
from newfound.core.kind import KINDS
from newfound.detectors import DETECTORS
from newfound.scoring import stages


def changed(value):
    if isinstance(value, dict):
        return {name: changed(own) for name, own in value.items()}
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value + 1 if isinstance(value, int) else value / 2 + 0.01
    return "changed" if isinstance(value, str) else value


def family(parent):
    for child in parent.__subclasses__():
        if child.__module__.startswith("newfound."):
            yield from (child, *family(child))


@contextmanager
def other_defaults():
    kinds, _ = ([registry[name] for name in registry.entries] for registry in (KINDS, DETECTORS))
    schemas = list(family(BaseModel))

    def rebuild():
        for schema in schemas * 2:  # one that holds another copies it as it is then
            schema.model_rebuild(force=True)

    try:
        with pytest.MonkeyPatch.context() as patch:
            for kind in kinds:
                patch.setattr(kind, "defaults", type(kind.defaults)(**changed(dataclasses.asdict(kind.defaults))))
            for name in ("DENOISING_ROUNDS", "STEEPNESS", "SHIFT"):
                patch.setattr(stages, name, changed(getattr(stages, name)))
            for backbone in family(Backbone):
                patch.setattr(backbone, "default_width", backbone.default_width + 8)
            for field in (field for schema in schemas for field in schema.model_fields.values()):
                patch.setattr(field, "default", changed(field.default))
            rebuild()
            yield
    finally:
        rebuild()
