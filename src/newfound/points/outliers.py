"""Synthetic outliers: random solids, sheets, bars and clouds, set into a real crop."""

import numpy as np

from newfound.core.classes import OTHER
from newfound.points.store import HEIGHT, TARGET, X, Y, Z, channel_columns

_OBJECTS = 5


def add_objects(table: np.ndarray, rng: np.random.Generator, size: int, channels: list[str]) -> np.ndarray:
    """Each object has a random outline, top, roughness and opacity, and hides what lies under it accordingly."""
    columns = len(np.unique(table[:, X].astype(np.int32) * size + table[:, Y].astype(np.int32)))
    density = len(table) / columns
    for _ in range(_OBJECTS):
        anchor = table[rng.integers(len(table))].copy()
        half = np.exp(rng.uniform(0.3, 2.8)) * np.exp(rng.normal(0, 0.5, 2))
        angle, corners = rng.uniform(0, np.pi), rng.choice([2, 8])
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        solid = rng.random() < 0.5
        opacity = 1.0 if solid else rng.uniform(0.2, 1)
        under = (np.abs((table[:, :2] - anchor[:2]) @ turn / half) ** corners).sum(axis=1) < 1
        kept = table[~under | (rng.random(len(table)) > opacity)]

        local = rng.uniform(-1, 1, (int(min(4 * half.prod(), size**2) * density * rng.uniform(0.4, 1)) + 1, 2))
        local = local[(np.abs(local) ** corners).sum(axis=1) <= 1]
        height = np.exp(rng.uniform(0, 3.8))
        profile = np.abs(local[:, 0]) if rng.random() < 0.5 else (local**2).sum(axis=1) / 2
        top = height - profile * min(height / 2, half[0] * rng.uniform(0, 1.2)) * (rng.random() < 0.7)
        depth = rng.uniform(0, 0.1) if solid else height * rng.uniform(0.05, 0.6)
        rows = table[rng.integers(len(table), size=len(local))]
        rows[:, :2] = anchor[:2] + (local * half) @ turn.T
        rows[:, HEIGHT] = np.abs(top - np.abs(rng.normal(0, depth, len(local))))
        rows[:, Z] = rows[:, HEIGHT] + anchor[Z] - anchor[HEIGHT]
        rows[:, TARGET] = OTHER
        for name, span in channel_columns(channels).items():
            if name == "returns":
                several = rng.random(len(rows)) < (rng.uniform(0, 0.2) if solid else rng.random())
                rows[:, span] = np.column_stack([several, several & (rng.random(len(rows)) < rng.uniform(0.3, 1))])
            elif name == "colour":
                rows[:, span] = rng.random(3) + rng.normal(0, rng.uniform(0, 0.1), (len(rows), 1))
            else:
                rows[:, span] = anchor[span] + (rows[:, span] - anchor[span]) * rng.random()
        table = np.concatenate([kept, rows]) if len(rows) else table
    return table
