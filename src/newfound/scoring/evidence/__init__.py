"""Kinds of evidence that an element is unknown, one to a file. Each one's name is its weight's in the options."""

from newfound.core.registry import Registry
from newfound.scoring.evidence.base import Evidence

EVIDENCE: Registry[type[Evidence]] = Registry(
    "kind of evidence",
    __name__,
    {
        "descriptors": "descriptors:Descriptors",
        "frozen": "frozen:FrozenFeatures",
        "details": "details:Details",
        "surroundings": "surroundings:Surroundings",
        "pixel": "pixel:Pixel",
        "features": "features:LearnedFeatures",
        "outliers": "outliers:Outliers",
        "energy": "energy:Energy",
        "other": "other:NoneOfThese",
    },
)
