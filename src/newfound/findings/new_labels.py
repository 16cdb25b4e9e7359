"""Turns the decisions in `findings.gpkg` into labels to learn from."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from newfound.core.classes import ASPRS, FIRST_USER_CODE, IGNORED, UNKNOWN, Class, Labelling, plain
from newfound.core.console import say
from newfound.core.errors import NewfoundError
from newfound.core.source import Source
from newfound.findings import runs
from newfound.findings.inputs import is_unchanged, stored_source
from newfound.findings.store import DISMISSED, FILE_NAME, InputRow, Store, open_findings
from newfound.model.model import Model
from newfound.training.learn import NewLabels


def is_findings(path: Path) -> bool:
    return path.name == FILE_NAME or (path / FILE_NAME).is_file()


def labels_from_findings(model: Model, given: Path, scratch: Path) -> NewLabels:
    """Named findings are labelled; undecided and dismissed ones teach nothing; the rest is unlabelled."""
    path = given if given.name == FILE_NAME else given / FILE_NAME
    with open_findings(path) as store:
        labels = {finding["id"]: str(finding["label"] or "").strip() for finding in store.findings()}
        labels = {number: label for number, label in labels.items() if label and plain(label) != DISMISSED}
        by_input = store.findings_by_input()
        stored = set().union(*by_input.values())
        if drawn := labels.keys() - stored:
            say(f"{len(drawn)} labelled polygons were drawn by hand, so they have no elements and teach nothing.")
        labels = {number: label for number, label in labels.items() if number in stored}
        if not labels:
            raise NewfoundError(f"{path}: no finding has a name yet; name some with `newfound review {path.parent}`")
        classes = _with_new(model.classes, list(labels.values()))
        places = {plain(item.name): place for place, item in enumerate(classes)}
        marks = {number: places[plain(label)] + 1 for number, label in labels.items()}
        inputs = [row for row in store.inputs() if marks.keys() & by_input.get(row.id, ())]
        sources = [source for row in inputs if (source := _labelled(store, row, marks, model, path.parent, scratch))]
    if not sources:
        raise NewfoundError(f"{path}: the inputs of its named findings have all changed; run `newfound discover` again")
    codes = [Class(name=item.name, code=place + 1) for place, item in enumerate(classes)]
    labelling = Labelling((*codes, Class(name="", code=UNKNOWN)), (*range(len(classes)), IGNORED))
    return NewLabels(str(path.parent.resolve()), classes[len(model.classes) :], labelling, sources)


def _with_new(known: tuple[Class, ...], names: list[str]) -> tuple[Class, ...]:
    """A new name gets its ASPRS code, or else the next free one from 64."""
    classes = {plain(item.name): item for item in known}
    for name in names:
        if plain(name) not in classes:
            taken = {code for item in classes.values() for code in (item.code, *item.codes)}
            choices = (ASPRS.get(plain(name), FIRST_USER_CODE), *range(FIRST_USER_CODE, UNKNOWN))
            code = next((code for code in choices if code not in taken), None)
            if code is None:
                raise NewfoundError(f"there is no class code left for '{name}'; give fewer different names")
            classes[plain(name)] = Class(name=name, code=code, codes=(code,))
    return tuple(classes.values())


def _labelled(
    store: Store, row: InputRow, marks: dict[int, int], model: Model, folder: Path, scratch: Path
) -> Source | None:
    """The input with a mark for each point or pixel, or None if it has changed."""
    source = stored_source(row, folder)
    if missing := next((path for path in source.paths if not path.exists()), None):
        raise NewfoundError(f"{missing}: is gone, and findings were named in it; put it back")
    if not is_unchanged(source, row):
        say(f"{source}: has changed since some findings were named in it; those teach nothing.")
        return None
    with TemporaryFile(dir=scratch) as nameless:  # Windows cannot remove a mapped file, and removes this one itself
        codes = np.memmap(nameless, np.uint8, "w+", shape=model.extent(source).shape)
    for named in (False, True):  # a kept decision may lie under a newer, undecided finding
        for number, packed in store.members_in(row):
            if (number in marks) == named:
                members = runs.unpack(packed)
                codes.reshape(-1)[members] = marks.get(number, UNKNOWN)
                if named and len(members):
                    codes.reshape(-1)[model.kind.rim(members, codes.shape)] = UNKNOWN
    return replace(source, labels=codes)
