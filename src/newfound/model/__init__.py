"""A trained model: its network, calibration, file and batch prediction."""
