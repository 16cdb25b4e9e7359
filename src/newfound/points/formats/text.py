"""XYZ, PTS and CSV, as people save them."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas

from newfound.core.errors import NewfoundError
from newfound.points.formats.arrays import guess_columns, name_columns
from newfound.points.formats.base import Columns, field_name

_PEEKED_LINES = 200
_LONGEST_LINE = 1 << 16
_WHITESPACE = " "
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
_EXPLICIT = "name the columns in a header line, as in x,y,z,intensity"


def read_text(path: Path) -> Columns:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        lines = list(islice(iter(lambda: stream.readline(_LONGEST_LINE), ""), _PEEKED_LINES))
    if any("\0" in line or len(line) == _LONGEST_LINE for line in lines):
        raise NewfoundError(f"{path}: not lines of UTF-8 text; save it as UTF-8 with one point to a line")
    separator = _separator(lines)
    rows = [_cells(line, separator) for line in lines]
    header = next((place for place, row in enumerate(rows) if {"x", "y", "z"} <= set(map(field_name, row))), None)
    first = next((p for p, row in enumerate(rows) if _is_data(row) and (header is None or p > header)), None)
    if first is None:
        if header is not None and not any(map(any, rows[header + 1 :])):
            return Columns(path, dict.fromkeys("xyz", np.empty(0)))
        raise NewfoundError(f"{path}: no line near its start holds three numbers; give one point to a line, as x y z")

    if header is None:
        above = next((row for row in reversed(rows[:first]) if any(row)), [])
        if sum(map(bool, above)) == sum(map(bool, rows[first])) and any(map(field_name, above)):
            raise NewfoundError(f"{path}: its header ({', '.join(above)}) lacks x, y or z; {_EXPLICIT}")
    start = first if header is None else header + 1
    while start < first and not any(map(_NUMBER.search, rows[start])):  # a row of units
        start += 1
    width = max(len(row) for row in rows[start if header is None else header :])
    comma = separator != "," and any("," in cell and _NUMBER.fullmatch(cell) for row in rows[first:] for cell in row)
    frame = pandas.read_csv(
        path,
        sep=r"\s+" if separator == _WHITESPACE else separator,
        decimal="," if comma else ".",
        header=None,
        names=range(width),
        skiprows=start,
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        encoding="utf-8-sig",
        encoding_errors="replace",
        index_col=False if separator == _WHITESPACE else None,
        low_memory=False,
    )
    if not isinstance(frame.index, pandas.RangeIndex):
        raise NewfoundError(f"{path}: its lines have different numbers of columns; give each the same")
    frame = frame.dropna(how="all")
    lone = frame[0][frame.iloc[:, 1:].isna().all(axis=1)].astype("string")
    frame = frame.drop(lone.index[lone.str.fullmatch(r"\d+(\.0)?")])  # a count, as PTS has before each scan
    if header is None:
        frame = frame.dropna(axis=1, how="all")
        if separator == "," and frame.shape[1] >= 6 and all(kind.kind == "i" for kind in frame.dtypes):
            raise NewfoundError(f"{path}: its commas may be decimal commas or separators; {_EXPLICIT}")
        numbers = frame.apply(lambda column: _numbers(column, comma)).to_numpy(np.float64)
        if numbers.shape[1] > 3 and len(numbers) > 2 and (np.diff(numbers[:, 0]) == 1).all():
            raise NewfoundError(
                f"{path}: its first column counts the points, so which are x, y and z is unclear; {_EXPLICIT}"
            )
        names = name_columns(numbers) if path.suffix.lower() == ".pts" else guess_columns(path, numbers)
    else:
        names = [name.lstrip("/#") for name in rows[header]]
        if frame.iloc[:, len(names) :].notna().any(axis=None):
            raise NewfoundError(f"{path}: has more columns than its header names; are decimal commas also separators?")
    columns: dict[str, np.ndarray] = {}
    for number, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=False), 1):
        if name in columns:
            raise NewfoundError(f"{path}: has two columns named '{name}'; rename one")
        if name or column.notna().any():
            columns[name or f"column_{number}"] = _column(path, name, column, comma, start)
    return Columns(path, columns)


def _cells(line: str, separator: str) -> list[str]:
    line = line.strip("\r\n")
    if separator == _WHITESPACE:
        return [cell.strip('"') for cell in line.lstrip("/# \t").split()]
    return [
        cell.strip() for cell in next(csv.reader(io.StringIO(line), delimiter=separator, skipinitialspace=True), [])
    ]


def _is_data(cells: list[str]) -> bool:
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers >= 3 and 2 * numbers > sum(map(bool, cells))


def _separator(lines: list[str]) -> str:
    """The one that makes data of most lines. A comma comes last, since it may be a decimal one."""
    votes = Counter(
        {mark: sum(_is_data(_cells(line, mark)) for line in lines) for mark in (";", "\t", "|", _WHITESPACE, ",")}
    )
    if all(line.count(", ") >= 2 for line in lines[-3:] if line.strip()) and votes[","]:
        return ","
    if not votes.total():
        return next((mark for mark in ";\t|," if any(mark in line for line in lines)), _WHITESPACE)
    return votes.most_common(1)[0][0]


def _numbers(column: pandas.Series, comma: bool) -> pandas.Series:
    if column.dtype.kind in "iuf":
        return column
    text = column.astype("string").str.strip()
    return pandas.to_numeric(text.str.replace(",", ".") if comma else text, errors="coerce").astype(np.float64)


def _column(path: Path, name: str, column: pandas.Series, comma: bool, start: int) -> np.ndarray:
    """A column as numbers. Text in one that the model reads is an error; any other column stays text."""
    values = _numbers(column, comma)
    written = column[values.isna() & column.notna()]
    wrong = written[~written.astype("string").str.strip().str.lower().isin(["", "nan", "na", "n/a", "null"])]
    if not len(wrong):
        return values.to_numpy()
    if field_name(name) not in (None, "classification"):
        raise NewfoundError(
            f"{path}: line {start + wrong.index[0] + 1} has '{wrong.iloc[0]}' for {name}; write a plain number"
        )
    return column.astype("string").fillna("").to_numpy(object)
