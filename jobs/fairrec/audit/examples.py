"""The example lists of an audit."""

from collections.abc import Mapping
from os import PathLike

from upath import UPath

from fairrec.audit.request import Rules
from fairrec.config.loading import load_report
from fairrec.config.operations import Report
from fairrec.config.validation import validated
from fairrec.report.examples import Example, Sampler
from fairrec_core.evidence import CANDIDATE
from fairrec_core.gate import Gate
from fairrec_core.metrics import Observations


def examples_wanted(given: int | None, gate: Rules) -> int:
    """The argument, or else what the config file says, or else none."""
    if given is None and isinstance(gate, str | PathLike | UPath):
        return load_report(gate).examples
    return validated(Report, {"examples": given or 0}, "`audit`").examples


def examples_of(observed: Mapping[str, Observations], gate: Gate, count: int) -> list[Example]:
    """Up to `count` users' lists from each model in `observed`, which is by role. The `gate` names the groups."""
    seen = observed[CANDIDATE]
    if not count or seen.lists is None:
        return []
    sampler = Sampler(gate, seen.users, seen.items)
    examples = []
    for user in sampler.pick(seen.lists.served, count):
        lists = {role: own.lists.items[user, : seen.k].tolist() for role, own in observed.items() if own.lists}
        examples.append(sampler.example(user, lists, () if seen.truth is None else set(seen.truth[[user]].indices)))
    return examples
