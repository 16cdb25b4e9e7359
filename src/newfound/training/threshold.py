"""The known scores that a new model's threshold is set on.

Validation data is a site or two, and the points of one roof all score alike, so its scores reach less high than those
of the next site will. It is also clean: no known element there lies under or beside something unknown. Augmented
crops with generated things in them stand in for other sites, and show every class even if validation lacks it.
For images, validation crops in another light do.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from newfound.core.compute import in_threads
from newfound.core.crops import Changes, Crops
from newfound.core.results import ResultChunk
from newfound.model.model import Model
from newfound.scoring.calibration import DEFAULT_FALSE_ALARMS, Known, sample_known
from newfound.training.prepared import PreparedData
from newfound.training.sampling import balanced

_VARIED_SHARE = 0.3  # of the weight, split between crops of the training and of the validation data
_VARIED_BATCHES = 16  # of each


def known_scores(model: Model, data: PreparedData) -> Known:
    measured = model.known_scores(data.validation, [data.val_labelling] * len(data.validation))
    varied = [_on_varied_crops(model, crops, changes) for crops, changes in _stand_ins(model, data)]
    return with_caution(measured, varied, model.kind.defaults.fewest_alarms * DEFAULT_FALSE_ALARMS)


def _stand_ins(model: Model, data: PreparedData) -> list[tuple[Crops, Changes]]:
    """The crops that stand in for other sites. A paper's own preparation has none."""
    settings, defaults = model.card.settings, model.kind.defaults
    if settings.inputs.preparation:
        return []
    if defaults.foreign_crops:
        return [(data.val_crops, Changes(foreign=True))]
    changes = Changes.as_trained(settings.training)
    if len(model.classes) == 1 and not changes.generated:  # in such data, nothing ever stands beside the known class
        changes = replace(changes, generated=defaults.generated)
    return [(data.crops, changes), (data.val_crops, changes)] if changes.generated else []


def with_caution(measured: Known, varied: Sequence[Known], fewest_alarms: float) -> Known:
    """The varied scores get their share of the weight, or as much of it as leaves the fewest alarms."""
    varied = [own for own in varied if len(own.raw)]
    if not varied or not len(measured.raw):
        return measured
    if not fewest_alarms:
        return measured.mixed(varied, _VARIED_SHARE)
    highest = np.quantile(measured.raw, 1 - fewest_alarms, weights=measured.weights, method="inverted_cdf")
    excess = np.mean([np.average(own.raw > highest, weights=own.weights) for own in varied]) - fewest_alarms
    spare = DEFAULT_FALSE_ALARMS - fewest_alarms
    share = _VARIED_SHARE if _VARIED_SHARE * excess <= spare else float(spare / excess)
    return measured.mixed(varied, share)


def _on_varied_crops(model: Model, crops: Crops, changes: Changes) -> Known:
    settings = model.card.settings
    count = min(int(settings.training.batch or 1), model.kind.defaults.batch)
    draw = balanced(crops, count, settings.training.crop, changes=changes)

    def score(number: int) -> ResultChunk:
        scene, output, raw = model.run(draw(np.random.default_rng([settings.seed, number, 2])))
        result = model.result(output, raw)
        return ResultChunk(result.closest, result.score, scene.labels.cpu().numpy(), scene.positions.__getitem__)

    return sample_known(in_threads(score, range(_VARIED_BATCHES)), len(model.classes))
