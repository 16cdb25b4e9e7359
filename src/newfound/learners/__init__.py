"""Incremental methods, one to a file."""

from newfound.core.table import Table
from newfound.learners.base import Learner

LEARNERS: Table[type[Learner]] = Table(
    "learner",
    __name__,
    {
        "default": "sparse:SparseLabels",
        "pdf": "pdf:Distillation",
        "finetune": "finetune:Finetune",
        "feature-extraction": "feature_extraction:FeatureExtraction",
        "lwf": "lwf:LearningWithoutForgetting",
        "real": "real:HardLabels",
    },
)
