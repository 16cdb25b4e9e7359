"""Incremental methods, one to a file."""

from newfound.core.registry import Registry
from newfound.learners.base import Learner

LEARNERS: Registry[type[Learner]] = Registry(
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
