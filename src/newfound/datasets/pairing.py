"""Pairs each image with its bands, height and labels: by name, or by georeference, and never by order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from newfound.core.classes import words
from newfound.core.errors import NewfoundError
from newfound.datasets.patterns import Match

Partners = list[tuple[Path, ...]]  # for each file
_KEYS: tuple[Callable[[Match], tuple[str, ...]], ...] = (
    lambda match: (*match.folders, match.path.stem),
    lambda match: (*match.folders, match.wild),
)


def pair(files: Sequence[Match], others: Sequence[Match], role: str, crs: str | None = None) -> Partners:
    """The one partner of each file."""
    return _complete(files, others, role, _attempts(files, others, False, crs), may_lack=0)


def pair_labels(
    files: Sequence[Match],
    others: Sequence[Match],
    crs: str | None,
    empty_tiles: bool,
    names_class: Callable[[Path, Path], bool],
) -> Partners:
    """The label files of each image. Several may cover it, or bear its name if each names a class."""

    def attempts() -> Iterator[Partners]:
        yield from _attempts(files, others, True, crs)
        found = _by_mention(files, others)
        if all(
            len(own) < 2 or all(names_class(path, m.path) for path in own) for m, own in zip(files, found, strict=True)
        ):
            yield found
        yield _by_name(files, others, _distinctive(files), _distinctive(others))

    return _complete(files, others, "label", attempts(), may_lack=len(files) * empty_tiles)


def _attempts(files: Sequence[Match], others: Sequence[Match], several: bool, crs: str | None) -> Iterator[Partners]:
    if len(files) == len(others) == 1 and not (files[0].wild and others[0].wild):
        yield [(others[0].path,)]
    for key in _KEYS:
        yield _by_name(files, others, key, key)
    from newfound.rasters.footprints import is_empty, overlapping

    placed = overlapping([match.path for match in files], [match.path for match in others], several, crs)
    if placed is None:
        return
    # A file without shapes lies nowhere. It stands for a tile without objects, and any such tile will do.
    used = {path for own in placed for path in own}
    empty = [match.path for match in others if several and match.path not in used and is_empty(match.path)]
    placed = [own or tuple(empty.pop() for _ in empty[:1]) for own in placed]
    yield [(*placed[0], *empty), *placed[1:]]
    if any(placed):  # both are georeferenced and some do overlap, so looser names must not overrule that
        raise _Settled


class _Settled(Exception):
    """No further attempt is to be made."""


def _complete(
    files: Sequence[Match], others: Sequence[Match], role: str, attempts: Iterable[Partners], may_lack: int
) -> Partners:
    """The first attempt that leaves nothing over. Failing that, the error names what the best one left."""
    best: Partners = [()] * len(files)
    with suppress(_Settled):
        for partners in attempts:
            used = {path for own in partners for path in own}
            if partners.count(()) <= may_lack and len(used) == len(others):
                return partners
            best = min(best, partners, key=lambda own: own.count(()))
    if () in best and not may_lack:
        hint = "; if it has no objects, add `empty_tiles = true`" if role == "label" else ""
        raise NewfoundError(
            f"{files[best.index(())].path}: no {role} file matches it by name or covers it; add one, or narrow the "
            f"pattern{hint}"
        )
    used = {path for own in best for path in own}
    lonely = next((match.path for match in others if match.path not in used), others[0].path)
    raise NewfoundError(
        f"{lonely}: this {role} file matches no image by name or place; remove it, or narrow the pattern"
    )


def _by_name(files: Sequence[Match], others: Sequence[Match], file_key: Callable, other_key: Callable) -> Partners:
    partners = defaultdict(list)
    for match in others:
        partners["/".join(other_key(match)).casefold()].append(match.path)
    found = [partners["/".join(file_key(match)).casefold()] for match in files]
    return [tuple(paths) if len(paths) == 1 else () for paths in found]


def _by_mention(files: Sequence[Match], others: Sequence[Match]) -> Partners:
    """Each label file goes to the image with the longest name that its own holds: `a` for `a-road-0` or `a.jpg`."""
    named = defaultdict(list)
    for place, match in enumerate(files):
        named[tuple(words(match.path.stem))].append(place)
    partners: Partners = [()] * len(files)
    for other in others:
        own = words(other.path.stem)
        for length in range(len(own), 0, -1):
            runs = {tuple(own[start : start + length]) for start in range(len(own) - length + 1)}
            found = [p for run in runs for p in named.get(run, ()) if {*files[p].folders} <= {*other.folders}]
            if len(found) == 1:
                partners[found[0]] += (other.path,)
            if found:
                break
    return partners


def _distinctive(matches: Sequence[Match]) -> Callable[[Match], tuple[str, ...]]:
    """A key of the words that tell these files apart: `7` of `rgb_tile_7` and of `buildings_tile_7`."""
    shared = set.intersection(*({word for word in words(match.path.stem) if word.isalpha()} for match in matches))
    return lambda match: (
        *match.folders,
        *([w for w in words(match.path.stem) if w not in shared] or [match.path.stem]),
    )
