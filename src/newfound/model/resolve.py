"""From what a user set to what a model stores: every default is written out."""

from newfound.core.errors import NewfoundError
from newfound.core.kind import Kind
from newfound.core.settings import Settings
from newfound.detectors import DETECTORS
from newfound.scoring.stages import Scoring, StageOptions


def resolve(settings: Settings, kind: type[Kind]) -> tuple[Settings, Scoring]:
    """The settings with the detector's own options in full, and those of the later stages."""
    defaults, detector, where = kind.defaults, DETECTORS[settings.detector], f"options of {settings.detector}"
    if kind.name not in detector.kinds:
        raise NewfoundError(f"the {settings.detector} detector does not serve {kind.name}; choose another")
    own = dict(settings.detector_options)
    stages = StageOptions.parse({name: own.pop(name) for name in StageOptions.model_fields if name in own}, where)

    name, training = settings.backbone or defaults.backbone, settings.training
    backbone = kind.backbone_class(name)
    can_generate = bool(defaults.generated) and not settings.inputs.preparation
    if training.generated and not can_generate:
        raise NewfoundError("training.generated is for point clouds without inputs.preparation; leave it out")
    generated = defaults.generated * (can_generate and detector.fuses)
    chosen = {
        "generated": generated if training.generated is None else training.generated,
        "batch": training.batch or defaults.batch,
        "optimiser": training.optimiser or backbone.optimiser,
        "crop": training.crop or defaults.crop,
        "learning_rate": training.learning_rate or backbone.learning_rate,
    }
    values = {
        "backbone": name,
        "width": settings.width or backbone.default_width,
        "detector_options": detector.resolve_options(own, defaults, where),
        "training": training.model_copy(update=chosen),
    }
    return settings.model_copy(update=values), Scoring.resolve(stages, defaults, detector.fuses)
