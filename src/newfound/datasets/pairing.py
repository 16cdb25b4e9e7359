"""Pairs each image with its bands, height and labels: by name, or by georeference, and never by order."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from newfound.core.errors import NewfoundError
from newfound.datasets.patterns import Match

_KEYS: tuple[Callable[[Match], tuple[str, ...]], ...] = (
    lambda match: (*match.folders, match.path.stem),
    lambda match: (*match.folders, match.wild),
)


def pair(files: Sequence[Match], others: Sequence[Match], role: str, several: bool = False) -> list[tuple[Path, ...]]:
    """The partners of each file: one each, unless `several` may cover it."""
    if len(files) == len(others) == 1 and not (files[0].wild and others[0].wild):
        return [(others[0].path,)]
    attempts = [_by_name(files, others, key) for key in _KEYS]
    best = max(attempts, key=lambda partners: sum(map(bool, partners)))
    if not _unmatched(files, others, best):
        return best
    from newfound.rasters.footprints import overlapping

    placed = overlapping([match.path for match in files], [match.path for match in others], several)
    if placed is not None and not _unmatched(files, others, placed):
        return placed
    lonely = _unmatched(files, others, best if placed is None else placed)
    if any(match.path == lonely for match in files):
        raise NewfoundError(f"{lonely}: no {role} file matches it by name or covers it; add one, or narrow the pattern")
    raise NewfoundError(
        f"{lonely}: this {role} file matches no image by name or place; remove it, or narrow the pattern"
    )


def _by_name(
    files: Sequence[Match], others: Sequence[Match], key: Callable[[Match], tuple[str, ...]]
) -> list[tuple[Path, ...]]:
    partners = defaultdict(list)
    for match in others:
        partners["/".join(key(match)).casefold()].append(match.path)
    found = [partners["/".join(key(match)).casefold()] for match in files]
    return [tuple(paths) if len(paths) == 1 else () for paths in found]


def _unmatched(files: Sequence[Match], others: Sequence[Match], partners: list[tuple[Path, ...]]) -> Path | None:
    used = {path for paths in partners for path in paths}
    lonely = [match.path for match, paths in zip(files, partners, strict=True) if not paths]
    return next(iter(lonely + [match.path for match in others if match.path not in used]), None)
