"""From a network's output to the unknown score, in four stages: evidence, fusion, smoothing and calibration."""
