"""Metrics, reports and benchmark protocols."""
