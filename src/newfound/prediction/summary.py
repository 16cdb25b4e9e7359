"""How the inputs of a batch fared."""

from dataclasses import dataclass, field
from pathlib import Path

from newfound.core.errors import NewfoundError

MOSTLY_UNKNOWN = 0.5  # the share past which the input itself is the likelier cause
LIKELY_CAUSES = "unless it is mostly new things, the likely causes are"


@dataclass
class Summary:
    """How one input fared."""

    name: str
    outputs: list[Path] = field(default_factory=list)
    count: int = 0  # of points or pixels that were labelled
    shares: dict[str, float] = field(default_factory=dict)  # of each class
    unknown: float = 0.0
    error: str | None = None
    skipped: bool = False  # it was finished already
    warnings: list[str] = field(default_factory=list)


class BatchError(NewfoundError):
    """Some inputs failed. The others are finished, and `summaries` has them all."""

    def __init__(self, summaries: list[Summary]) -> None:
        failed = [summary for summary in summaries if summary.error]
        many = f"{len(failed)} of {len(summaries)} inputs failed, the first being " if len(summaries) > 1 else ""
        super().__init__(f"{many}{failed[0].error}")
        self.summaries = summaries
