"""Class tables, and what a dataset's labels mean to one model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from newfound.core.errors import NewfoundError, not_one_of

UNKNOWN = 254
NODATA = 255

# Targets that are no class.
UNLABELLED = -1  # in the input, and teaches nothing
REMOVED = -2  # taken out of the input
OTHER = -3  # in the input, and certainly none of the classes
IGNORED = -4  # in the input, and neither a class nor to be guessed at: a finding that nobody has named

ASPRS = {
    "ground": 2,
    "low_vegetation": 3,
    "medium_vegetation": 4,
    "high_vegetation": 5,
    "building": 6,
    "key_point": 8,
    "water": 9,
    "rail": 10,
    "road": 11,
    "wire_guard": 13,
    "wire_conductor": 14,
    "transmission_tower": 15,
    "wire_connector": 16,
    "bridge": 17,
    "overhead_structure": 19,
    "ignored_ground": 20,
    "snow": 21,
    "temporal_exclusion": 22,
}
ASPRS_UNLABELLED = (0, 1, 7, 12, 18)
FIRST_USER_CODE = 64
UNKNOWN_COLOUR = "#FF1493"
_TELLING_COLOURS = {
    "low_veg": "#B5D96B",
    "medium_veg": "#6DB34F",
    "veg": "#2E7D3A",
    "tree": "#2E7D3A",
    "ground": "#C2A878",
    "building": "#D9602E",
    "water": "#3A86D4",
    "road": "#7A7F87",
}
_OTHER_COLOURS = ("#8E6BBF", "#E8C547", "#35B5AC", "#8C564B", "#274B9F", "#A6CEE3", "#808000", "#F4A582")


class Class(BaseModel, frozen=True):
    name: str
    code: int  # the one written out
    codes: tuple[int, ...] = ()  # those read as this class
    colours: tuple[str, ...] = ()  # mask colours, as #RRGGBB
    texts: tuple[str, ...] = ()  # values of a vector attribute

    @property
    def colour(self) -> str:
        """How the class is drawn."""
        telling = [colour for word, colour in _TELLING_COLOURS.items() if word in self.name.lower()]
        return (*self.colours, *telling, _OTHER_COLOURS[self.code % len(_OTHER_COLOURS)])[0]


def parse_classes(table: Mapping[str, Any]) -> tuple[Class, ...]:
    """Read `[classes]`: each name has a code, a colour, an attribute's value, or a list of them."""
    values = {name: list(value) if isinstance(value, list | tuple) else [value] for name, value in table.items()}
    for items in values.values():  # a code in quotes is still a code
        items[:] = [int(item) if isinstance(item, str) and item.strip().isdecimal() else item for item in items]
    owners: dict[Any, str] = {}
    for name, items in values.items():
        for item in items:
            if isinstance(item, bool) or not isinstance(item, int | np.integer | str):
                raise NewfoundError(f"class '{name}': {item!r} is no whole-number code, colour or text")
            if not isinstance(item, str) and (item == UNKNOWN or item < 0):
                raise NewfoundError(f"class '{name}': code {item} is reserved; use another from 0 up")
            if isinstance(item, str) and item.startswith("#") and not re.fullmatch("#[0-9a-fA-F]{6}", item):
                raise NewfoundError(f"class '{name}': '{item}' is no colour; write it as #RRGGBB")
            if owners.setdefault(plain(item), name) != name:
                raise NewfoundError(f"classes '{owners[plain(item)]}' and '{name}' both list {item!r}; keep one")
    free = (code for code in range(1, UNKNOWN) if str(code) not in owners)
    classes = []
    for name, items in values.items():
        codes = tuple(int(item) for item in items if not isinstance(item, str))
        words = [item for item in items if isinstance(item, str)]
        code = next((code for code in codes if code < UNKNOWN), None)  # outputs are bytes, with 254 and 255 taken
        code = next(free, None) if code is None else code
        if code is None:
            raise NewfoundError(f"class '{name}': there is no code under {UNKNOWN} left for it; list fewer classes")
        colours = tuple(word.upper() for word in words if word.startswith("#"))
        texts = tuple(word for word in words if not word.startswith("#"))
        classes.append(Class(name=name, code=code, codes=codes, colours=colours, texts=texts))
    return tuple(classes)


def plain(value: object) -> str:
    """A name or attribute value without the differences that people do not mean."""
    return "_".join(str(value).casefold().replace("-", " ").split())


def words(name: str) -> list[str]:
    """The runs of letters and of digits in a name, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+", name.casefold())


def named_class(name: str, classes: Sequence[Class], but: str = "") -> str | None:
    """The one class that a file's or layer's name mentions, leaving out what it shares with the name `but`."""

    def spelt(text: str) -> str:
        return f" {' '.join(word.removesuffix('s') for word in words(text))} "

    rest = spelt(name).replace(spelt(but), " | ", 1) if words(but) else spelt(name)
    found = {spelt(key): c.name for c in classes for key in (c.name, *c.texts) if words(key) and spelt(key) in rest}
    # "low_vegetation" mentions "vegetation" too.
    longest = {owner for key, owner in found.items() if not any(key != other and key in other for other in found)}
    return longest.pop() if len(longest) == 1 else None


def select(names: str | Iterable[str], classes: Sequence[Class]) -> list[Class]:
    """The classes with these names, given as a list or with commas between them."""
    by_name = {plain(item.name): item for item in classes}
    if isinstance(names, str):
        names = [names] if plain(names) in by_name else names.split(",")
    chosen = []
    for name in filter(str.strip, names):
        if plain(name) not in by_name:
            raise not_one_of("class", name.strip(), (item.name for item in classes))
        chosen.append(by_name[plain(name)])
    return list(dict.fromkeys(chosen))


@dataclass(frozen=True)
class Labelling:
    """Turns the labels in a dataset's files into targets: a class's position, or one of the negative marks."""

    classes: tuple[Class, ...]
    targets: tuple[int, ...]
    unlisted: int = UNLABELLED
    part: Literal["all", "train", "val"] = "all"  # which spatial blocks keep their labels
    off_grid: tuple[int, ...] = ()  # targets that training removed, and that must not shift those blocks

    @classmethod
    def of(cls, classes: Sequence[Class], wanted: Sequence[Class], rest: int = UNLABELLED) -> Labelling:
        """Number the dataset's `classes` by the place of their names in `wanted`."""
        places = {plain(item.name): place for place, item in enumerate(wanted)}
        return cls(tuple(classes), tuple(places.get(plain(item.name), rest) for item in classes))

    def target_of(self, name: str) -> int:
        return next(target for item, target in self._pairs() if item.name == name)

    def codes(self) -> dict[int, int]:
        """The target of each listed code."""
        return {code: target for item, target in self._pairs() for code in item.codes or (item.code,)}

    def colours(self) -> dict[int, int]:
        """The target of each listed colour, packed as 0xRRGGBB."""
        return {int(rgb[1:], 16): target for item, target in self._pairs() for rgb in item.colours}

    def from_codes(self, codes: np.ndarray) -> np.ndarray:
        return self._look_up(codes, self.codes())

    def from_colours(self, packed: np.ndarray) -> np.ndarray:
        return self._look_up(packed, self.colours())

    def from_attributes(self, values: Iterable[object]) -> np.ndarray:
        table = {plain(key): t for c, t in self._pairs() for key in (c.name, *c.codes, *c.texts)}
        whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
        return np.array([table.get(plain(value), self.unlisted) for value in whole], np.int16)

    def keep_part(self, targets: np.ndarray, block_x: np.ndarray, block_y: np.ndarray) -> np.ndarray:
        """Unlabel the other part. One block in five, a knight's move apart, is for validation."""
        if self.part == "all":
            return targets
        aside = (block_x + 2 * block_y) % 5 == 0
        return np.where((aside == (self.part == "val")) | (targets == REMOVED), targets, np.int16(UNLABELLED))

    def _pairs(self) -> Iterable[tuple[Class, int]]:
        return zip(self.classes, self.targets, strict=True)

    def _look_up(self, values: np.ndarray, table: dict[int, int]) -> np.ndarray:
        targets = np.full(values.shape, self.unlisted, np.int16)
        for value, target in table.items():
            targets[values == value] = target
        return targets
