"""Writing files so that a kill or a full disk never leaves half of one."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


@contextmanager
def partial_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`. Whatever is still there when the block ends is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{digest(path.name)}."
    partial = path.with_name(f"{prefix}{secrets.token_hex(4)}.partial{path.suffix}")
    try:
        yield partial
        for stale in path.parent.glob(f"{prefix}*.partial*"):  # left by a killed run
            stale.unlink(missing_ok=True)
    finally:
        partial.unlink(missing_ok=True)


def flush(path: Path) -> None:
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path, and move it to `path` once the block has succeeded.

    This replaces whatever is there, so it is for our own hidden files. What users see goes through `core.outputs`.
    """
    with partial_file(path) as partial:
        yield partial
        flush(partial)
        partial.replace(path)


def encoded(text: str) -> bytes:
    """UTF-8. Bytes of a file name that are no text become escapes, which JSON reads back."""
    return text.encode(errors="backslashreplace")


def json_bytes(value: Any) -> bytes:
    return encoded(json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_bytes(json_bytes(value))


def read_json(path: Path) -> Any:
    """The contents of a file that `write_json` wrote, or None if there is none."""
    return json.loads(path.read_bytes()) if path.exists() else None


def digest(*values: Any) -> str:
    """A short name for a combination of JSON-like values and settings, with their defaults."""

    def plain(value: Any) -> Any:
        return value.model_dump() if hasattr(value, "model_dump") else str(value)

    return hashlib.sha256(json.dumps(values, sort_keys=True, default=plain).encode()).hexdigest()[:16]


def relative_path(path: Path, folder: Path) -> str:
    """The way from `folder` to `path`, or the whole path if they are on different drives."""
    path, folder = path.resolve(), folder.resolve()
    return os.path.relpath(path, folder) if path.anchor == folder.anchor else str(path)
