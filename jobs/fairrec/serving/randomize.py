"""Starts the randomized traffic that pairwise fairness is measured on. It imports only the standard library."""

import hashlib
from collections.abc import Hashable, Iterable
from typing import Any

from fairrec_core.errors import InputError


def randomize(
    candidates: Iterable[Hashable],
    request_id: object,
    *,
    share: float,
    slots: tuple[int, int] = (2, 3),
    size: int | None = None,
    salt: str = "",
) -> list[dict[str, Any]]:
    """The page to show, top first, as rows to log: request_id, item_id, position and randomized.

    On `share` of the requests two of all the candidates are drawn evenly and put in `slots`, and the others keep their
    order. The draw follows from the request's id and `salt` alone, so every server and every retry gives the same page.

    Args:
        candidates: Distinct item ids, best first.
        request_id: The request's own id.
        share: Of the requests to randomize, from 0 to 1.
        slots: Two positions, counted from 1.
        size: The page's length. By default it holds all the candidates.
        salt: Another one gives other draws.

    >>> [(row["item_id"], row["randomized"]) for row in randomize("abcde", "r1", share=1, size=4)]
    [('a', False), ('b', True), ('e', True), ('c', False)]
    """
    items = list(candidates)
    if not 0 <= share <= 1:
        raise InputError(f"share is {share!r}, but it must lie from 0 to 1. One request in a hundred is 0.01.")
    if len(slots) != 2 or slots[0] == slots[1] or min(slots) < 1:
        raise InputError(f"slots is {slots!r}. Give two different positions, counted from 1.")
    if size is not None and size < max(slots):
        raise InputError(f"a page of size {size} has no slot {max(slots)}. Raise size, or choose other slots.")
    if request_id is None or not str(request_id):
        raise InputError("the request has no id, so all such requests would get the same draw. Give each its own.")
    if len(set(items)) < len(items):
        raise InputError(f"the candidates of request {request_id!r} hold an item twice. List each once.")

    hashed = hashlib.sha256(f"{salt}\n{request_id}".encode()).digest()
    chance, *draws = (int.from_bytes(hashed[start : start + 8]) for start in (0, 8, 16))
    chosen = sorted(slots) if chance < share * 2**64 and len(items) >= max(slots) else []
    drawn = [items.pop(draw % len(items)) for draw in draws[: len(chosen)]]
    for slot, item in zip(chosen, drawn, strict=True):
        items.insert(slot - 1, item)
    return [
        {"request_id": request_id, "item_id": item, "position": position, "randomized": position in chosen}
        for position, item in enumerate(items[:size], 1)
    ]
