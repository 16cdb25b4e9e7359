"""Predicting batches of files: here or on a cluster, resumed, and carried on past a bad one."""
