"""The errors that a user can act on."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad data or a bad config. The message says where, what was found and what to do."""


class NotFiniteError(InputError):
    """From a scorer, which does not know what model it is part of. `naming_model` adds that."""


class NotYetError(InputError):
    """The data is not there yet. Nothing needs mending, and the same command goes on once it has come."""

    LEAD = "Waiting for data: "

    def __str__(self) -> str:
        return self.LEAD + super().__str__()


class BusyError(RuntimeError):
    """Another writer is in the way. A later retry may succeed."""


class StoreError(RuntimeError):
    """A store or a disk failed. That says nothing about the input, and a later retry may succeed."""


@contextmanager
def naming_model(name: str) -> Iterator[None]:
    """Put the model's `name` before the message of a `NotFiniteError` that the block raises."""
    try:
        yield
    except NotFiniteError as error:
        raise InputError(f"{name}: {error}") from None


def suggest(found: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid choice nearest to `found`, or lists them all.

    >>> suggest("ndgc@10", ["ndcg@10", "gini"])
    "Did you mean 'ndcg@10'?"
    """
    choices = sorted(valid)
    if nearest := difflib.get_close_matches(found, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is nothing to choose from."
