"""What lasts for one command: answers that were costly to find, and the warnings given so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import cast

_caches: ContextVar[dict[Callable, Callable] | None] = ContextVar("caches", default=None)
_held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


@contextmanager
def one_command() -> Iterator[None]:
    """Files may change between two commands, so nothing that was found out about them outlives this block."""
    token = _caches.set({})
    try:
        yield
    finally:
        _caches.reset(token)


def remembered[F: Callable](most: int | None = None) -> Callable[[F], F]:
    """Like `lru_cache`, until the command ends. Outside a command, nothing is remembered."""

    def decorate(function: F) -> F:
        @wraps(function)
        def call(*arguments: object) -> object:
            caches = _caches.get()
            if caches is None:
                return function(*arguments)
            if function not in caches:
                caches[function] = lru_cache(most)(function)
            return caches[function](*arguments)

        return cast(F, call)

    return decorate


def warn(text: str) -> None:
    """Tell the user once, or leave that to whoever is holding warnings."""
    held = _held_warnings.get()
    if held is None:
        _say_once(text)
    elif text not in held:
        held.append(text)


@contextmanager
def holding_warnings(held: list[str]) -> Iterator[None]:
    """Add warnings to `held` in place of printing them, so that they can travel with a result."""
    token = _held_warnings.set(held)
    try:
        yield
    finally:
        _held_warnings.reset(token)


@remembered()
def _say_once(text: str) -> None:
    from newfound.core.console import say  # reader processes never print, and start sooner without Rich

    say(text)
