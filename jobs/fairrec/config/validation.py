"""Words what is wrong with a user's settings."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fairrec_core.errors import InputError

Section = TypeVar("Section", bound=BaseModel)


def validated(section: type[Section], content: Any, source: object, key: str = "") -> Section:
    """`source` is where `content` comes from, and `key` where it stands in there. Paths are relative to a file."""
    context = {"folder": source.resolve().parent} if isinstance(source, Path) else None
    try:
        return section.model_validate(content, context=context)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            place = key + "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "missing":
                message = "this key is missing. Add it."
            elif problem["type"] != "value_error" and not isinstance(problem["input"], dict | list):
                message = f"found {problem['input']!r}. {message}."
            problems.append(f"{source}{', ' if place else ''}{place.lstrip('.')}: {message}")
        raise InputError("\n".join(problems)) from None
