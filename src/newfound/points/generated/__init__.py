"""Generated things, set into real training crops: unknowns to learn from, and variety for a known class."""
