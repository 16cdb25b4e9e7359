"""Writing files so that a kill or a full disk never leaves half of one."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from newfound.core.errors import NewfoundError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and move it into place once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{digest(path.name)}."
    partial = path.with_name(f"{prefix}{os.getpid()}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
        for stale in path.parent.glob(f"{prefix}*.partial*"):  # left by a killed run
            stale.unlink(missing_ok=True)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    """The contents of a file that `write_json` wrote, or None if there is none."""
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def digest(*values: Any) -> str:
    """A short name for a combination of JSON-like values and settings."""

    def plain(value: Any) -> Any:
        return value.model_dump(exclude_defaults=True) if hasattr(value, "model_dump") else str(value)

    return hashlib.sha256(json.dumps(values, sort_keys=True, default=plain).encode()).hexdigest()[:16]


def stamp(path: Path) -> tuple[str, int, int]:
    """What changes when a file does."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, outputs that would replace an input or that cannot be files."""
    taken = {(status.st_dev, status.st_ino) for status in (path.stat() for path in inputs if path.exists())}
    for path in outputs:
        if path.is_dir():
            raise NewfoundError(f"{path}: is a folder; give the name of a file to write")
        if path.exists() and (path.stat().st_dev, path.stat().st_ino) in taken:
            raise NewfoundError(f"{path}: this is an input, which is never overwritten; choose another output")
        path.parent.mkdir(parents=True, exist_ok=True)
