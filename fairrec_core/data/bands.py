"""Bands of a numeric attribute, as `by` spells them: `price:10/50` has stated edges, and `price:q4` has quartiles."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec_core.errors import InputError

MAX_BANDS = 100
NO_NUMBER = ("unknown", "(not set)", "none", "nan", "na", "n/a", "<na>", "#n/a")  # in any case
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_BANDED = re.compile(rf"(.+):(?:[qQ](\d+)|({_NUMBER}(?:/{_NUMBER})*))")
_LOWER_EDGE = re.compile(rf"({_NUMBER}) (?:to under {_NUMBER}|or more)|under {_NUMBER}")


@dataclass(frozen=True)
class Bands:
    """How a column of numbers is cut. A band includes its lower edge.

    Args:
        column: The attribute's name, without `user.` or `item.`.
        edges: Stated edges, in rising order.
        quantiles: Or else into how many bands of about equal count it is cut.

    Example:
        >>> Bands("age", (18, 25.5)).name, Bands("age", (18, 25.5)).labels
        ('age:18/25.5', ('under 18', '18 to under 25.5', '25.5 or more'))
        >>> Bands.parse("price:q3").labels
        ('Q1', 'Q2', 'Q3')
    """

    column: str
    edges: tuple[float, ...] = ()
    quantiles: int = 0

    def __post_init__(self) -> None:
        if not 2 <= (self.quantiles or len(self.edges) + 1) <= MAX_BANDS:
            raise InputError(f"cut {self.column} into 2 to {MAX_BANDS} bands, as in {self.column}:q4.")
        if not np.isfinite(self.edges).all() or any(low >= high for low, high in pairwise(self.edges)):
            raise InputError(f"the edges in {self.name} do not rise. Give finite numbers, from the lowest, each once.")

    @classmethod
    def parse(cls, attribute: str) -> Self | None:
        """The bands that `attribute` states, or None if it is a plain name."""
        if not (found := _BANDED.fullmatch(attribute)):
            return None
        column, quantiles, edges = found.groups()
        return cls(column, quantiles=int(quantiles)) if quantiles else cls(column, tuple(map(float, edges.split("/"))))

    @property
    def name(self) -> str:
        """As `by` spells it."""
        return f"{self.column}:" + (f"q{self.quantiles}" if self.quantiles else "/".join(map(_written, self.edges)))

    @property
    def labels(self) -> tuple[str, ...]:
        """From the lowest band. No data changes them."""
        if self.quantiles:
            return tuple(f"Q{number + 1}" for number in range(self.quantiles))
        edges = list(map(_written, self.edges))
        return f"under {edges[0]}", *(f"{a} to under {b}" for a, b in pairwise(edges)), f"{edges[-1]} or more"

    def codes(self, numbers: np.ndarray, population: np.ndarray) -> np.ndarray:
        """Each number's band, and for NaN one more than the last. Quantiles are those of the `population`.

        Equal numbers share the band in which the middle of their ranks lies, so ties can leave a band empty.

        >>> numbers = np.array([0, 0, 0, 0, 0, 3, 7, 9, np.nan])
        >>> Bands("likes", quantiles=4).codes(numbers, numbers).tolist()
        [1, 1, 1, 1, 1, 2, 3, 3, 4]
        """
        if self.quantiles:
            values, counts = np.unique(population[~np.isnan(population)], return_counts=True)
            of_value = (2 * np.cumsum(counts) - counts) * self.quantiles // max(2 * counts.sum(), 1)
            # What lies below the whole population is in the lowest band.
            rises = np.flatnonzero(np.diff(of_value, prepend=0))
            codes = np.append(0, of_value[rises])[np.searchsorted(values[rises], numbers, side="right")]
        else:
            codes = np.searchsorted(self.edges, numbers, side="right")
        return np.where(np.isnan(numbers), len(self.labels), codes)


def column_of(attribute: str) -> str:
    """
    >>> column_of("item.price:q4"), column_of("region")
    ('item.price', 'region')
    """
    return bands.column if (bands := Bands.parse(attribute)) else attribute


def lower_edge(label: str) -> float:
    """Of a band with stated edges. Any other label comes after all bands.

    >>> [lower_edge(label) for label in ("under 5", "5 to under 10", "10 or more", "unknown")]
    [-inf, 5.0, 10.0, inf]
    """
    found = _LOWER_EDGE.fullmatch(label)
    return np.inf if not found else float(found[1] or "-inf")


def numbers_of(values: pa.Array, name: str) -> np.ndarray:
    """A column of numbers, or of labels that are all numbers, as floats with NaN for a missing one.

    Raises:
        InputError: A value is no finite number. The message calls the column `name`.
    """
    if pa.types.is_nested(values.type):
        raise InputError(f"{name} holds lists, so it has no bands. Slice by it as it is.")
    if not (pa.types.is_integer(values.type) or pa.types.is_float64(values.type)):
        values = values.cast(pa.string())  # float32 too, as its 0.7 would lie below an edge of 0.7
        values = pc.if_else(pc.is_in(pc.ascii_lower(values), pa.array(NO_NUMBER)), None, values)
        for part in (values[:1000], values):  # a column of words shows itself at once
            if len(words := part.filter(pc.invert(pc.match_substring_regex(part, f"^{_NUMBER}$")))):
                raise InputError(
                    f"{name} has the value {words[0].as_py()!r}, but bands need numbers. Write plain numbers, set "
                    "`decimal` if their decimal mark is a comma, or slice by the attribute without bands."
                )
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if np.isinf(numbers).any():
        raise InputError(f"{name} has an infinite value, but bands need finite numbers. Leave such a cell empty.")
    return numbers


def _written(edge: float) -> str:
    return repr(float(edge) + 0.0).removesuffix(".0")
