"""What points and rasters have in common: the interfaces and plumbing that everything else builds on."""
