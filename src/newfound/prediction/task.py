"""The work on one input, the same here and on a cluster's worker."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from newfound.core.classes import NODATA, UNKNOWN
from newfound.core.command import holding_warnings, warn
from newfound.core.console import Advance
from newfound.core.extent import Extent
from newfound.core.files import atomic
from newfound.core.identity import content
from newfound.core.outputs import OUR_FOLDER, PREDICTION, Claim, Origin
from newfound.core.results import OutputOptions, ResultChunk, count_bytes
from newfound.core.source import Source
from newfound.model.model import Model, Watcher
from newfound.prediction.summary import LIKELY_CAUSES, MOSTLY_UNKNOWN, Summary

Watch = Callable[[Model, "Task", Path], AbstractContextManager[Watcher]]
"""Opens a watcher that writes what it sees to the given path."""


@dataclass
class Task:
    """All that a worker needs to predict one input."""

    source: Source
    extent: Extent
    out: Path
    outputs: list[Path]
    options: OutputOptions
    halos: list[Path]  # the points of adjacent inputs that lie near it
    watch: Watch | None
    key: str  # changes with anything that the result depends on
    warnings: list[str]  # so far

    @property
    def claim(self) -> Claim:
        return Claim(self.outputs, self.out, PREDICTION, Origin(self.source.files[0], lambda: content(self.source)))

    @property
    def notes(self) -> Path:
        """Where the watcher writes."""
        return self.out / OUR_FOLDER / f"{self.key}.notes"

    def finished(self) -> Summary | None:
        result = self.claim.result()
        if result.get("key") != self.key or (self.watch and not self.notes.exists()):
            return None
        return self._summary(result, skipped=True)

    def _summary(self, result: dict[str, Any], skipped: bool) -> Summary:
        return Summary(self.source.name, list(filter(Path.exists, self.outputs)), **result["summary"], skipped=skipped)

    def check(self, model: Model, advance: Advance) -> list[str]:
        """Refuses an input that is unlike the model's. Returns the warnings so far."""
        with holding_warnings(self.warnings):
            model.check(self.source)
        advance(1)
        return self.warnings

    def predict(self, model: Model, advance: Advance) -> Summary:
        counts, result = np.zeros(256, np.int64), dict[str, Any](key=self.key, content=content(self.source))

        def counted(chunks: Iterator[ResultChunk]) -> Iterator[ResultChunk]:
            for chunk in chunks:
                counts[:] += count_bytes(self.options.codes(chunk)[0].ravel())
                yield chunk

        with self.claim.writing(result) as paths, holding_warnings(self.warnings), ExitStack() as stack:
            watcher = None
            if self.watch:
                watcher = stack.enter_context(self.watch(model, self, stack.enter_context(atomic(self.notes))))
            scratch = self.out / OUR_FOLDER
            chunks = model.chunks(self.source, watcher, halos=self.halos, scratch=scratch, advance=advance)
            model.kind.write(self.source, counted(stack.enter_context(closing(chunks))), paths, self.options)
            result["summary"] = self._figures(model, counts)
        return self._summary(result, skipped=False)

    def _figures(self, model: Model, counts: np.ndarray) -> dict[str, Any]:
        total = int(counts.sum() - counts[NODATA])
        shares = counts / max(total, 1)
        if shares[UNKNOWN] > MOSTLY_UNKNOWN:
            warn(
                f"{self.source}: {shares[UNKNOWN]:.0%} of it is unknown to the model; "
                f"{LIKELY_CAUSES} {model.kind.likely_causes}"
            )
        if not total:
            warn(f"{self.source}: has no {model.kind.elements} to label; it is empty, or all nodata or withheld")
        by_class = {item.name: float(shares[item.code]) for item in model.classes}
        return {"count": total, "shares": by_class, "unknown": float(shares[UNKNOWN]), "warnings": self.warnings}


def write_halo(source: Source, path: Path, model: Model, advance: Advance) -> None:
    with holding_warnings([]):  # they are given with the input's own result
        model.kind.write_halo(source, path)
    advance(1)
