"""From what a user set to what a model stores: every default is written out."""

from dataclasses import replace

from newfound.core.defaults import Defaults
from newfound.core.errors import NewfoundError
from newfound.core.kind import Kind
from newfound.core.settings import Settings
from newfound.detectors import DETECTORS
from newfound.scoring.stages import Scoring, StageOptions


def resolve(settings: Settings, kind: type[Kind] | Kind) -> tuple[Settings, Scoring]:
    """The settings with the detector's own options in full, and those of the later stages."""
    defaults, detector, where = kind.defaults, DETECTORS[settings.detector], f"options of {settings.detector}"
    if kind.name not in detector.kinds:
        raise NewfoundError(f"the {settings.detector} detector does not serve {kind.name}; choose another")
    own = dict(settings.detector_options)
    stages = StageOptions.parse({name: own.pop(name) for name in StageOptions.model_fields if name in own}, where)

    name, training = settings.backbone or defaults.backbone, settings.training
    backbone = kind.backbone_class(name)
    generated = _generated_share(settings, defaults, detector.fuses)
    if generated:
        defaults = replace(defaults, evidence=defaults.generated_evidence)
    variety = min(1.0, (settings.steps or defaults.brief_steps) / defaults.brief_steps)
    chosen = {
        "variety": variety if training.variety is None else training.variety,
        "generated": generated,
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
    return settings.model_copy(update=values), Scoring.resolve(stages, defaults, detector.fuses, generated)


def _generated_share(settings: Settings, defaults: Defaults, is_default_detector: bool) -> float:
    """The published methods are trained as their papers have it, on real data alone."""
    given, is_possible = settings.training.generated, defaults.generated and not settings.inputs.preparation
    if given and not is_possible:
        raise NewfoundError("training.generated is for point clouds without inputs.preparation; leave it out")
    if given is not None:
        return given
    is_long = settings.steps is None or settings.steps >= defaults.brief_steps
    return defaults.generated if is_possible and is_default_detector and is_long else 0.0
