"""What gives the class of a vector layer's shapes, where the dataset file does not say.

A field is taken only if its values are plainly the listed classes. A small whole number is not plainly anything:
it may be a row's number, or a count of floors.
"""

from dataclasses import replace
from pathlib import Path

from newfound.core.classes import Labelling, named_class, words
from newfound.core.errors import NewfoundError, not_one_of
from newfound.core.source import LabelFile
from newfound.rasters.labels import UNMATCHED
from newfound.rasters.vectors import Layer

# A field's name says that it holds classes if it has one of these parts, or one of these words.
_CLASS_PARTS = ("class", "klass", "clase", "label", "categor", "cover", "landuse", "lulc")
_CLASS_WORDS = ("cls", "lc", "lu")
# These say so only if nothing qualifies them: a `roof_type` or a `zone_code` is about something else.
_KIND_WORDS = ("code", "gridcode", "type", "kind", "value", "dn")
_UNTELLING, _QUALIFIED_KIND, _KIND, _CLASS = range(4)
_ROW_NUMBERS = ("id", "fid", "oid", "gid", "objectid", "index", "cat", "no", "nr")
_SAMPLED_ROWS = 20_000
_SHAPES_FOR_EACH_ID = 2  # on average, if ids are classes. Copying a shape repeats only the odd id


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
    # What a file is called says nothing of one layer among several, which may be the outline of the study area.
    is_whole_file = layer.is_only or bool(label.layer)
    names = [layer.name, *[label.path.stem] * layer.is_only]
    mentioned = {own for name in names if (own := named_class(name, classes, but=Path(image).stem))}
    named = min(mentioned, default=None)
    if not named and is_whole_file:
        named = named_class(label.path.stem, classes, but=Path(image).stem)

    plain = [name for name, values in fields.items() if _is_plain(name, values, labelling, len(fields), named)]
    rivals = [name for name in plain if _telling(name) == _KIND and _listed_share(fields[name], labelling) > 0.5]
    plain = [name for name in plain if _telling(name) == max(map(_telling, plain)) or name in rivals]
    if len({labelling.from_attributes(fields[name]).tobytes() for name in plain}) > 1:
        raise _ambiguous(label, f"its fields {' and '.join(plain)} could each hold the class")
    if plain and named and _contradicts(plain[0], fields[plain[0]], labelling.target_of(named), labelling):
        raise _ambiguous(label, f"its name says {named}, and its field {plain[0]} another class")
    if plain:
        return replace(label, attribute=plain[0])
    if len(mentioned) > 1:
        raise _ambiguous(label, f"its name and its layer's say {' and '.join(sorted(mentioned))}")
    if not named and is_whole_file:
        named = named_class(label.path.parent.name, classes, but=Path(image).parent.name)
    if named:
        return replace(label, class_name=named)
    if not is_whole_file:
        raise _ambiguous(label, f"neither the name of its layer {layer.name} nor a field plainly gives the classes")
    # A tile may hold only things that are not listed. They are then reported as unmatched.
    texts = [name for name, values in fields.items() if _is_text(values) and not _is_row_number(name)]
    likely = [name for name in fields if _telling(name)] or texts * (len(fields) == 1)
    if len(likely) == 1 and not _listed_share(fields[likely[0]], labelling):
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


def _telling(field: str) -> int:
    """How plainly a field's name says that it holds classes."""
    own = [word for word in words(field) if not word.isdecimal() and word not in _ROW_NUMBERS]
    if any(word in _CLASS_WORDS or any(part in word for part in _CLASS_PARTS) for word in own):
        return _CLASS
    if own and all(word in _KIND_WORDS for word in own):
        return _KIND
    return _QUALIFIED_KIND if any(word.endswith(_KIND_WORDS) for word in own) else _UNTELLING


def _is_row_number(field: str) -> bool:
    return not _telling(field) and any(word in _ROW_NUMBERS for word in words(field))


def _listed_share(values: list, labelling: Labelling) -> float:
    return float((labelling.from_attributes(values) != UNMATCHED).mean())


def _is_plain(field: str, values: list, labelling: Labelling, fields: int, named: str | None) -> bool:
    """`named` is the class that the layer is named for."""
    listed, telling = _listed_share(values, labelling), _telling(field)
    if not listed or telling == _CLASS:
        return listed > 0
    if named and set(labelling.from_attributes(values).tolist()) <= {labelling.target_of(named), UNMATCHED}:
        return False  # its other values are kinds of that class, as lakes are of water
    if telling == _KIND:
        return True
    if _is_text(values):
        return listed > 0.5 or (not named and (fields == 1 or telling == _QUALIFIED_KIND))
    if named or listed < 1:
        return False
    are_ids_classes = fields == 1 and _is_row_number(field) and len(values) >= _SHAPES_FOR_EACH_ID * len(set(values))
    return telling == _QUALIFIED_KIND or are_ids_classes


def _contradicts(field: str, values: list, target: int, labelling: Labelling) -> bool:
    """One number throughout may mean "yes", as in a traced mask. Numbers in `type` may be kinds of the named class."""
    if _is_text(values):
        return _telling(field) != _CLASS and _listed_share(values, labelling) <= 0.5
    if len(set(values)) == 1:
        return bool(labelling.from_attributes(values)[0] != target)
    return _telling(field) != _CLASS


def _ambiguous(label: LabelFile, cause: str) -> NewfoundError:
    return NewfoundError(
        f'{label.path}: {cause}; in its entry of the dataset file, name the field with `attribute = "..."`, '
        'or the class of all its shapes with `class = "..."`'
    )
