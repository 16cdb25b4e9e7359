"""The one exception that users see, and helpers that word it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class NewfoundError(Exception):
    """A mistake in the user's files or options. The message names the cause and the remedy."""


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def not_one_of(what: str, name: str, valid: Iterable[str]) -> NewfoundError:
    """The error for a name that is not in `valid`, with the nearest one that is."""
    names = list(valid)
    nearest = get_close_matches(name.lower(), names, n=1)
    hint = f"did you mean '{nearest[0]}'? " if nearest else ""
    return NewfoundError(f"unknown {what} '{name}'; {hint}Valid: {', '.join(names) or 'none'}")


def unreadable(name: object, what: str, cause: str) -> NewfoundError:
    return NewfoundError(
        f"{name}: cannot be read as {what} ({cause}); check that the file is complete, or export it again"
    )


@contextmanager
def reading(name: object, what: str) -> Iterator[None]:
    """Turn whatever a format library raises on a damaged file into one line that names the file."""
    try:
        yield
    except NewfoundError, MemoryError, KeyboardInterrupt, GeneratorExit:
        raise
    except BaseException as error:  # a Rust panic in lazrs is no Exception
        raise unreadable(name, what, one_line(error.__cause__ or error)) from error
