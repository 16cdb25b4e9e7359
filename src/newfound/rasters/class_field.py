"""What gives the class of a vector layer's shapes, where the dataset file does not say.

A field is taken only if its values are plainly the listed classes. A small whole number is not plainly anything:
it may be a row's number, or a count of floors.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from newfound.core.classes import Labelling, named_class, words
from newfound.core.errors import NewfoundError, not_one_of
from newfound.core.source import LabelFile
from newfound.rasters.labels import UNMATCHED
from newfound.rasters.vectors import Layer

_CLASS_WORDS = ("class", "label", "categor", "code", "type", "kind", "value", "cover", "landuse", "dn")
_ROW_NUMBERS = ("id", "fid", "oid", "gid", "objectid", "index", "cat", "no", "nr")
_SAMPLED_ROWS = 20_000


def resolve_class(label: LabelFile, layer: Layer, labelling: Labelling, image: str) -> LabelFile:
    """The label file with either `attribute` or `class_name` set."""
    if label.class_name:
        return replace(label, attribute=None)
    if label.attribute:
        return replace(label, attribute=find_field(label.path, label.attribute, layer))
    _, columns = layer.read(read_geometry=False, max_features=_SAMPLED_ROWS)
    fields = {name: [value for value in values.tolist() if _is_filled(value)] for name, values in columns.items()}
    fields = {name: values for name, values in fields.items() if values}
    classes = labelling.classes
    named = named_class(layer.name or "", classes) or named_class(label.path.stem, classes, but=Path(image).stem)

    plain = [name for name, values in fields.items() if _is_plain(name, values, labelling, len(fields), bool(named))]
    plain = [name for name in plain if _has_class_word(name)] or plain
    if len({labelling.from_attributes(fields[name]).tobytes() for name in plain}) > 1:
        raise _ambiguous(label, f"its fields {' and '.join(plain)} could each hold the class")
    if plain and named and _contradicts(fields[plain[0]], labelling.target_of(named), labelling):
        raise _ambiguous(label, f"its name says {named}, and its field {plain[0]} another class")
    if plain:
        return replace(label, attribute=plain[0])
    named = named or named_class(label.path.parent.name, classes, but=Path(image).parent.name)
    if named:
        return replace(label, class_name=named)
    # A tile may hold only things that are not listed. They are then reported as unmatched.
    texts = [name for name, values in fields.items() if _is_text(values) and not _is_row_number(name)]
    if len(likely := [name for name in fields if _has_class_word(name)] or texts * (len(fields) == 1)) == 1:
        return replace(label, attribute=likely[0])
    if len(classes) == 1 and all(map(_is_row_number, fields)):
        return replace(label, class_name=classes[0].name)
    raise _ambiguous(label, f"none of its fields ({', '.join(fields) or 'it has none'}) plainly holds the classes")


def find_field(path: Path, name: str, layer: Layer) -> str:
    matches = [field for field in layer.fields if field.casefold() == name.casefold()]
    if not matches:
        raise NewfoundError(f"{path}: {not_one_of('attribute', name, layer.fields)}")
    return matches[0]


def _is_filled(value: object) -> bool:
    return value is not None and value == value and str(value).strip() != ""  # NaN is unlike itself


def _is_text(values: list) -> bool:
    return any(isinstance(value, str) and not value.strip().isdecimal() for value in values)


def _has_class_word(field: str) -> bool:
    return any(word == "dn" or any(part in word for part in _CLASS_WORDS[:-1]) for word in words(field))


def _is_row_number(field: str) -> bool:
    return not _has_class_word(field) and any(word in _ROW_NUMBERS for word in words(field))


def _is_plain(field: str, values: list, labelling: Labelling, fields: int, is_file_named: bool) -> bool:
    listed = (labelling.from_attributes(values) != UNMATCHED).mean()
    if _has_class_word(field):
        return bool(listed > 0)
    if _is_text(values):
        return bool(listed > 0.5 or (listed > 0 and fields == 1 and not is_file_named))
    counts_rows = len(set(values)) == len(values) and (_is_row_number(field) or len(values) > 2)
    return bool(listed == 1 and fields == 1 and not counts_rows and not is_file_named)


def _contradicts(values: list, target: int, labelling: Labelling) -> bool:
    """One number throughout, such as the 1 of a traced mask, may mean "yes" as well as a class."""
    found = np.unique(labelling.from_attributes(values))
    return not _is_text(values) and len(set(values)) == 1 and found[0] != target


def _ambiguous(label: LabelFile, cause: str) -> NewfoundError:
    return NewfoundError(
        f'{label.path}: {cause}; in its entry of the dataset file, name the field with `attribute = "..."`, '
        'or the class of all its shapes with `class = "..."`'
    )
