"""Training: the Lightning loop, and the steps from a dataset to a calibrated model."""
