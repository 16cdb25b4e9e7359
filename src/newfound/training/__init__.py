"""Training: the loop, and the steps from a dataset to a calibrated model."""
