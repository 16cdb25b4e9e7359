from newfound.detectors.maxlogit import MaxLogit as Fused
