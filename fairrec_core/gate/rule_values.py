"""The labels, bounds and references in a rule, from and to what a config holds."""

import math
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from fairrec_core.errors import suggest

REFERENCES = ("clicks", "catalogue")
SUM_TOLERANCE = 0.0101  # so that thirds can be written as 0.33
PERCENTAGE = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)) ?%")


def parse_label(given: Any) -> str:
    """YAML reads a label such as 3 or true as a number or a truth value."""
    return str(given).lower() if isinstance(given, bool) else str(given)


def parse_bound(given: Any, key: str) -> Any:
    """What is `given` under `key` as a finite number or, for max_drop, as a percentage such as "2%"."""
    if isinstance(given, bool):
        raise ValueError(f"a bound is a number in the metric's own units, and not {str(given).lower()}.")
    if found := PERCENTAGE.fullmatch(str(given).strip()):
        if key != "max_drop":
            raise ValueError(f"only max_drop can be a percentage. Write {given} as {float(found[1]) / 100:g}.")
        return f"{float(found[1]):.10f}".rstrip("0").rstrip(".") + "%"
    with suppress(ValueError, TypeError):
        if math.isfinite(float(given)):
            return float(given)
    raise ValueError(f"found {given!r}, but a bound is a finite number such as 0.01, or for max_drop also 2%.")


def _reference(given: Any) -> Any:
    if not isinstance(given, dict):
        if given not in REFERENCES:
            raise ValueError(
                f"found {given!r}, but it takes clicks, catalogue or shares such as {{short: 0.3, long: 0.7}}. "
                f"{suggest(str(given), REFERENCES)}"
            )
        return given
    shares = {parse_label(segment): parse_bound(share, "relative_to") for segment, share in given.items()}
    if owed_nothing := [segment for segment, share in shares.items() if share <= 0]:
        raise ValueError(f"the share of {owed_nothing[0]} must be above 0. If it is owed nothing, `exclude` it.")
    if abs(sum(shares.values()) - 1) > SUM_TOLERANCE:
        raise ValueError(f"the shares sum to {sum(shares.values()):g}. State one for each segment, summing to 1.")
    return shares


Reference = Annotated[Literal["clicks", "catalogue"] | dict[str, float], BeforeValidator(_reference)]


def bound_values(bound: float | dict[str, float] | None) -> list[float]:
    """The numbers in a `bound`, whether it is for all segments or for each."""
    return list(bound.values()) if isinstance(bound, dict) else [] if bound is None else [bound]


def as_written(given: Any) -> str:
    """A bound or a reference, as a rule's label gives it."""
    if isinstance(given, dict):
        return "{" + ", ".join(f"{segment}: {value:g}" for segment, value in given.items()) + "}"
    return given if isinstance(given, str) else f"{given:g}"
