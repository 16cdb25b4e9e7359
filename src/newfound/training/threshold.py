"""The known scores that a new model's threshold is set on.

Validation data is a site or two, and the points of one roof all score alike, so its scores reach less high than those
of the next site will. It is also clean: no known element there lies under or beside something unknown. Augmented
crops with generated things in them stand in for other sites, and show every class even if validation lacks it.
"""

import numpy as np

from newfound.core.compute import in_threads
from newfound.core.crops import Changes, Crops
from newfound.core.results import ResultChunk
from newfound.model.model import Model
from newfound.scoring.calibration import Known, sample_known
from newfound.training.prepared import PreparedData
from newfound.training.sampling import balanced

_VARIED_SHARE = 0.3  # of the weight, split between crops of the training and of the validation data
_VARIED_BATCHES = 16  # of each


def known_scores(model: Model, data: PreparedData) -> Known:
    measured = model.known_scores(data.validation, [data.val_labelling] * len(data.validation))
    if not model.card.settings.training.generated:
        return measured
    return measured.mixed([_on_varied_crops(model, crops) for crops in (data.crops, data.val_crops)], _VARIED_SHARE)


def _on_varied_crops(model: Model, crops: Crops) -> Known:
    settings = model.card.settings
    count = min(int(settings.training.batch or 1), model.kind.defaults.batch)
    draw = balanced(crops, count, settings.training.crop, changes=Changes.as_trained(settings.training))

    def score(number: int) -> ResultChunk:
        scene, output, raw = model.run(draw(np.random.default_rng([settings.seed, number, 2])))
        result = model.result(output, raw)
        return ResultChunk(result.closest, result.score, scene.labels.cpu().numpy(), scene.positions.__getitem__)

    return sample_known(in_threads(score, range(_VARIED_BATCHES)), len(model.classes))
