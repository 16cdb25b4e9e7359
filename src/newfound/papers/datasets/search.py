"""Finding the pieces of a download by name."""

import os
import re
from pathlib import Path
from typing import Any

from newfound.core.errors import NewfoundError
from newfound.core.source import Source

Parts = tuple[dict[str, Any], dict[str, list[Source]]]  # the class table, and the splits


class Download:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise NewfoundError(
                f"{folder}: no such folder; a recipe takes the folder that the data set was unpacked in"
            )
        self.folder = folder
        self.by_name: dict[str, list[Path]] = {}
        for parent, folders, names in os.walk(folder, followlinks=True):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                self.by_name.setdefault(name.lower(), []).append(Path(parent, name))

    def named(self, *names: str, origin: str) -> list[Path]:
        """The files with the first of these names that any has. `origin` says where they come from."""
        return next(
            (self.by_name[name.lower()] for name in names if name.lower() in self.by_name), None
        ) or self.missing(names[0], origin)

    def like(self, pattern: str) -> list[Path]:
        """The files whose paths end in this regular expression."""
        paths = (path for own in self.by_name.values() for path in own)
        return sorted(path for path in paths if re.search(f"/{pattern}$", path.as_posix(), re.IGNORECASE))

    def missing(self, what: str, origin: str) -> list[Path]:
        raise NewfoundError(f"{self.folder}: has no {what}; it comes with {origin}, to be unpacked under this folder")
