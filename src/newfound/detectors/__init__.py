"""Open-set methods, one to a file. A higher score always means more unknown."""

from newfound.core.registry import Registry
from newfound.detectors.base import Detector

DETECTORS: Registry[type[Detector]] = Registry(
    "detector",
    __name__,
    {
        "fused": "fused:Fused",
        "pdf": "pdf:Pdf",
        "coreseg": "coreseg:Coreseg",
        "msp": "msp:MaxSoftmax",
        "maxlogit": "maxlogit:MaxLogit",
        "knn": "knn:NearestFeatures",
        "openmax": "openmax:OpenMax",
        "openpcs": "openpcs:OpenPcs",
        "openipcs": "openipcs:OpenIpcs",
        "mc-dropout": "mc_dropout:McDropout",
        "dmlnet": "dmlnet:DmlNet",
        "real": "real:Real",
        "apf": "apf:Apf",
    },
)
