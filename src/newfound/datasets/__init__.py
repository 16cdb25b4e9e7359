"""The dataset file: which files belong to which split, and what their labels mean."""
