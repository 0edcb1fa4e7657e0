"""The settings that decide what a metric's value means."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, get_args

from pydantic import TypeAdapter
from scipy import sparse

from fairrec_core.evidence import Evidence, Measure
from fairrec_core.evidence.store import Key
from fairrec_core.metrics import metric_named

Gain = Literal["rating", "engagement"]


@dataclass(frozen=True)
class EvalSpec:
    """How a model's output is evaluated. Two values of a metric are comparable only under the same spec.

    Args:
        k: The length of a served list, and the cut-off of the metrics that have none in their name.
        mdg_k: The last rank at which a new item gains anything.
        tie_credit: What a pair with two equal scores counts.
        repeats: Whether a click on an item of the user's history is a positive. If so, lists keep such items.
        gain: The column of the events that grades a positive, for `graded_ndcg`.

    >>> EvalSpec.stored_in(EvalSpec(k=5, repeats=True, gain="rating").as_evidence())
    EvalSpec(k=5, mdg_k=100, tie_credit=0.5, repeats=True, gain='rating')
    """

    k: int = 10
    mdg_k: int = 100
    tie_credit: float = 0.5
    repeats: bool = False
    gain: Gain | None = None

    def list_lengths(self, measures: Iterable[Measure]) -> tuple[int, int]:
        """How long the served lists and the rankings of cold items must be, for the cut-offs in `measures` too."""
        metrics = [metric_named(name) for name in {measure.metric for measure in measures}]
        served = [metric.number for metric in metrics if metric.suffix == "@" and "lists" in metric.needs]
        cold = [metric.number for metric in metrics if metric.suffix == "@" and "cold_lists" in metric.needs]
        return max([self.k, *served]), max([self.mdg_k, *cold])

    def excluded(self, history: sparse.csr_array) -> sparse.csr_array:
        """The cells of a users × items `history` that no list holds, and that are no positive."""
        return sparse.csr_array(history.shape, dtype=bool) if self.repeats else history

    def as_evidence(self) -> Evidence:
        """The spec as facts, which are stored with the sums."""
        numbers = asdict(self) | {"gain": self.gain and get_args(Gain).index(self.gain)}
        return Evidence(facts={_key(name): float(value) for name, value in numbers.items() if value is not None})

    @classmethod
    def stored_in(cls, evidence: Evidence) -> Self | None:
        """The spec that `evidence` was summed under, or None if a release that stored none summed it."""
        keys = {field.name: _key(field.name) for field in fields(cls)}
        stored: dict[str, Any] = {name: evidence.facts[key] for name, key in keys.items() if key in evidence.facts}
        if "gain" in stored:
            stored["gain"] = get_args(Gain)[int(stored["gain"])]
        return TypeAdapter(cls).validate_python(stored) if stored else None


def _key(name: str) -> Key:
    return Key(None, f"evaluation.{name}")
