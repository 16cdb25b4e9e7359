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
# The false alarms that are left to the validation data. In one room, varied crops are far stranger than anything real:
# without this bound, a quarter of an unknown person was flagged, and with it two thirds.
_FEWEST_ALARMS = DEFAULT_FALSE_ALARMS / 8
_LEAST_SHARE = (
    0.15  # that they keep all the same. With less, a model of a uniform town flagged the ground round each car
)


def known_scores(model: Model, data: PreparedData) -> Known:
    measured = model.known_scores(data.validation, [data.val_labelling] * len(data.validation))
    if model.kind.defaults.foreign_crops and not model.card.settings.inputs.preparation:
        return with_caution(measured, [_on_varied_crops(model, data.val_crops, Changes(foreign=True))], _LEAST_SHARE)
    changes = Changes.as_trained(model.card.settings.training)
    is_bare = len(model.classes) == 1  # nothing stands beside the known class, so validation says little
    if is_bare and not (changes.generated or model.card.settings.inputs.preparation):
        changes = replace(changes, generated=model.kind.defaults.generated)
    if not changes.generated:
        return measured
    varied = [_on_varied_crops(model, crops, changes) for crops in (data.crops, data.val_crops)]
    return with_caution(measured, varied, _VARIED_SHARE if is_bare else _LEAST_SHARE)


def with_caution(measured: Known, varied: Sequence[Known], least_share: float) -> Known:
    """The varied scores get their share of the weight, or as much of it as leaves the fewest alarms."""
    varied = [own for own in varied if len(own.raw)]
    if not varied or not len(measured.raw):
        return measured
    highest = np.quantile(measured.raw, 1 - _FEWEST_ALARMS, weights=measured.weights, method="inverted_cdf")
    excess = np.mean([np.average(own.raw > highest, weights=own.weights) for own in varied]) - _FEWEST_ALARMS
    spare = DEFAULT_FALSE_ALARMS - _FEWEST_ALARMS
    share = _VARIED_SHARE if _VARIED_SHARE * excess <= spare else float(spare / excess)
    return measured.mixed(varied, max(share, least_share))


def _on_varied_crops(model: Model, crops: Crops, changes: Changes) -> Known:
    settings = model.card.settings
    count = min(int(settings.training.batch or 1), model.kind.defaults.batch)
    draw = balanced(crops, count, settings.training.crop, changes=changes)

    def score(number: int) -> ResultChunk:
        scene, output, raw = model.run(draw(np.random.default_rng([settings.seed, number, 2])))
        result = model.result(output, raw)
        return ResultChunk(result.closest, result.score, scene.labels.cpu().numpy(), scene.positions.__getitem__)

    return sample_known(in_threads(score, range(_VARIED_BATCHES)), len(model.classes))
