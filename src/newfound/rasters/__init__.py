"""Rasters: reading, writing, windows, augmentation and backbones."""
