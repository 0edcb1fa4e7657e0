"""One model's files as observations, with every attribute that they hold."""

from collections.abc import Mapping, Sequence

from fairrec.audit.inputs import Loader
from fairrec.audit.loading import Table, load_tables
from fairrec.audit.notes import notes_on
from fairrec.audit.outputs import OutputReader
from fairrec.audit.request import Measuring
from fairrec.audit.served import load_served
from fairrec_core.data import Slicing
from fairrec_core.evaluation import EvalSpec, ModelOutput, observe
from fairrec_core.evidence import CANDIDATE, Evidence, Measure
from fairrec_core.metrics import Observations

NO_JOIN = "The files do not join:"


def observe_files(
    loader: Loader,
    outputs: Mapping[str, Table],
    shared: Mapping[str, Table],
    measuring: Measuring,
    metrics: Sequence[str],
    slicings: Sequence[Slicing] = (),
) -> tuple[Observations, list[str]]:
    """The observations, and notes on what does not join.

    Args:
        loader: Knows the columns' names and how to read the files.
        outputs: The model's tables, by kind.
        shared: The items, users, truth and history, by kind.
        measuring: The cut-offs, and what counts as a positive.
        metrics: The lists are kept long enough for these.
        slicings: If there are any, only their attributes are read.
    """
    loaded = load_tables(loader, {CANDIDATE: outputs}, shared, slicings, every=not slicings)
    spec = EvalSpec(measuring.cut_offs[0], measuring.mdg_k, repeats=measuring.repeats)
    reader = OutputReader(loaded.population, list(map(Measure, metrics)), spec, measuring.engagement_levels)
    seen = observe(spec, loaded.ground_truth, reader.read(loaded.outputs[CANDIDATE], ModelOutput()))
    flaws = _flaws(loaded.inspection.evidence(()))
    return seen, [*flaws, *notes_on(seen, loaded.population, (), spec.repeats, (), ())]


def observe_log(
    loader: Loader, impressions: Table, shared: Mapping[str, Table], k: int, slicings: Sequence[Slicing] = ()
) -> tuple[Observations, list[str]]:
    """The same of a log of `impressions`, in which `k` is the last position of a metric that names none."""
    served = load_served(loader, impressions, shared, slicings, every=not slicings)
    notes = [*_flaws(served.joins), *served.notes]
    if served.truth.clicks is None:
        notes.append("exposure_ratio is relative to the log's own clicks, and a group that is never shown gets none.")
    if not served.has_users:
        notes.append("Requests stand in for users. Returning users make the intervals too short.")
    return served.observations(k), notes


def _flaws(joins: Evidence) -> list[str]:
    return [f"{NO_JOIN} {flaw.sentence}." for flaw in joins.flaws]
