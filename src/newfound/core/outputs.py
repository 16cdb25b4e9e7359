"""The one rule for writing: newfound replaces only what it wrote there itself, and nobody has changed since.

A `Claim` stands for the files of one result. Its receipt, in a hidden folder, holds who made them, from which
input, and a digest of each. A model file needs none, since it carries its own checksum.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.files import digest, flush, partial_file, read_json, relative_path, write_json
from newfound.core.side_files import GDAL_NOTES, content_digest, gis_leftovers

OUR_FOLDER = ".newfound"  # of receipts and other state
LOCK = "lock"
PREDICTION = "predict"  # the maker of what `predict` and `discover` write


@dataclass(frozen=True)
class Origin:
    """The input that a result was made from."""

    path: Path
    content: Callable[[], str]  # costly, so asked for only if the path does not settle it


@dataclass
class Claim:
    paths: Sequence[Path]  # of one result. The first one names the receipt
    root: Path  # the output folder, which holds them at any depth
    maker: str  # the command
    origin: Origin | None = None

    @classmethod
    def of_file(cls, path: Path, maker: str) -> Claim:
        return cls([path], path.parent, maker)

    def check(self) -> None:
        """Refuse if writing would lose anything."""
        receipt = self._receipt()
        for path in self.paths:
            check_replaceable(path, lambda path: self._objection(path, receipt))

    def result(self) -> dict[str, Any]:
        """What was noted on writing, if all the files are still as they were written; otherwise nothing."""
        receipt = self._receipt()
        marks = (receipt["files"].get(self._name(path)) for path in self.paths) if receipt else [None]
        whole = all(own and _looks_as_marked(path, own[0]) for path, own in zip(self.paths, marks, strict=False))
        return receipt.get("result", {}) if whole else {}

    @contextmanager
    def writing(self, result: dict[str, Any] | None = None) -> Iterator[list[Path]]:
        """Yield a hidden path for each file, and move them into place once the block has succeeded.

        A file that the block does not make is no part of the result. The block may still fill in `result`.
        """
        with ExitStack() as stack:
            partials = [stack.enter_context(partial_file(path)) for path in self.paths]
            yield partials
            marks = [_mark(partial, path) for partial, path in zip(partials, self.paths, strict=True)]
            self.check()  # again, since the work may have taken hours
            earlier = self._receipt()
            # The receipt comes first and lists the outgoing files too, so that a kill at any moment leaves ours.
            files = {
                name: [mark, *(own for own in earlier.get("files", {}).get(name, ()) if _looks_as_marked(path, own))]
                for path, name, mark in zip(self.paths, map(self._name, self.paths), marks, strict=True)
            }
            write_json(self._receipt_path, {"maker": self.maker, **self._input(), "files": files, "result": result})
            if earlier:
                self._set_leftovers_aside()
            for partial, path in zip(partials, self.paths, strict=True):
                if partial.exists():
                    partial.replace(path)
                else:
                    path.unlink(missing_ok=True)

    def write(self, *contents: bytes) -> None:
        with self.writing() as partials:
            for partial, data in zip(partials, contents, strict=True):
                partial.write_bytes(data)

    @property
    def _receipt_path(self) -> Path:
        return _receipt_path(self.paths[0], self.root)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _receipt(self) -> dict[str, Any]:
        receipt = _read_receipt(self._receipt_path)
        if "outputs" in receipt:  # release 0.1 listed sizes and dates, and nothing else
            stamps = zip(self.paths, receipt["outputs"], strict=False)
            return {"maker": PREDICTION, "files": {self._name(path): [{"stamp": stamp}] for path, stamp in stamps}}
        return receipt

    def _input(self) -> dict[str, Any]:
        if self.origin is None:
            return {}
        path = self.origin.path
        places = {"path": str(path.resolve()), "relative": relative_path(path, self.root)}
        return {"input": places | {"content": self.origin.content()}}

    def _objection(self, path: Path, receipt: dict[str, Any]) -> str | None:
        found = content_digest(path, with_metadata=True)
        if found is None:
            return None
        marks = receipt.get("files", {}).get(self._name(path))
        if not marks:
            return "exists and was not written here by newfound"
        if not any(own["digest"] == found if "digest" in own else _looks_as_marked(path, own) for own in marks):
            return "has been changed since newfound wrote it"
        if receipt["maker"] != self.maker:
            return f"is a result of `newfound {receipt['maker']}`"
        if (earlier := receipt.get("input")) and self.origin and not self._is_same_input(earlier, self.origin):
            return f"is the result for another input, {earlier['path']}"
        return None

    def _is_same_input(self, earlier: dict[str, str], origin: Origin) -> bool:
        """It is if it has stayed where it was, has moved together with the results, or has not changed."""
        if earlier["path"] == str(origin.path.resolve()):
            return True
        return earlier["relative"] == relative_path(origin.path, self.root) or earlier["content"] == origin.content()

    def _set_leftovers_aside(self) -> None:
        """They are not ours to delete: QGIS even saves edits to a point cloud in its index."""
        folder = self.root / OUR_FOLDER / "stale" / datetime.now().strftime("%Y-%m-%d %H.%M.%S.%f")
        for leftover in (leftover for path in self.paths for leftover in gis_leftovers(path)):
            if leftover.exists() and not is_prediction(leftover, self.root):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.move(leftover, folder)
                warn(f"{leftover}: was made from the earlier result, and has been moved to {folder}")


def check_replaceable(path: Path, objection: Callable[[Path], str | None]) -> None:
    """Refuse to write over anything but an empty file, or one that `objection` has nothing against."""
    if path.is_dir():
        raise NewfoundError(f"{path}: is a folder; give the name of a file to write")
    if path.exists() and not path.is_file():
        raise NewfoundError(f"{path}: is a device or a pipe; give the name of a file to write")
    if path.exists() and path.stat().st_size and (cause := objection(path)):
        raise NewfoundError(f"{path}: {cause}; move or delete it, or choose another output")


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Even a file that newfound wrote is never replaced by a command that reads it."""
    taken = {(status.st_dev, status.st_ino) for status in (path.stat() for path in inputs if path.exists())}
    for path in outputs:
        if path.is_file() and (path.stat().st_dev, path.stat().st_ino) in taken:
            raise NewfoundError(f"{path}: this is an input, which is never overwritten; choose another output")


def is_prediction(path: Path, root: Path) -> bool:
    """Whether `predict` or `discover` wrote this file, with `root` as its output folder."""
    receipt = _read_receipt(_receipt_path(path, root))
    return bool(receipt) and receipt.get("maker", PREDICTION) == PREDICTION


@contextmanager
def locked(state: Path, output: Path) -> Iterator[None]:
    """Keep other runs from `output`, by a lock in its folder of state. The system frees it if this run is killed."""
    import filelock

    if state.parent.exists() and not state.parent.is_dir():
        raise NewfoundError(f"{state.parent}: is a file, where a folder is needed; choose another output")
    state.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(state / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise NewfoundError(f"{output}: another run is writing here; wait for it, or choose another output") from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is still held, so that no other run can have taken it
            (state / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            state.rmdir()


def _receipt_path(path: Path, root: Path) -> Path:
    return root / OUR_FOLDER / f"{digest(path.relative_to(root))}.json"


def _read_receipt(path: Path) -> dict[str, Any]:
    """A damaged receipt vouches for nothing."""
    with suppress(ValueError, NotADirectoryError):
        return read_json(path) or {}
    return {}


def _mark(partial: Path, path: Path) -> dict[str, Any]:
    """How to know a file again. Moving it into place keeps its size and date."""
    if not partial.exists():
        return {"stamp": None, "digest": None}
    flush(partial)
    return {"stamp": _stamp(partial), "digest": content_digest(partial, path.name)}


def _stamp(path: Path) -> list[int] | None:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else None


def _looks_as_marked(path: Path, mark: dict[str, Any]) -> bool:
    """By size and date if those agree, which spares reading a finished batch again."""
    if _stamp(path) == mark["stamp"]:
        return True
    if "digest" not in mark:  # release 0.1: a GIS may since have added statistics to the side file
        return path.name.endswith(GDAL_NOTES)
    return content_digest(path) == mark["digest"]
