"""A log of impressions with its users, its catalogue and earlier clicks, in one coding. Nothing is judged here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fairrec.audit.attributes import attribute_column
from fairrec.audit.events import Rows
from fairrec.audit.ids import code_ids
from fairrec.audit.impressions import KIND, Log, read_log
from fairrec.audit.inputs import Input, Loader
from fairrec.audit.inspection import Inspection
from fairrec.audit.loading import Table, load_shared
from fairrec.audit.population import gather
from fairrec_core.data import Catalogue, Slicing, Users
from fairrec_core.data.bands import column_of
from fairrec_core.data.profiles import is_habit
from fairrec_core.data.segments import require_one_cut
from fairrec_core.evaluation import GroundTruth
from fairrec_core.evaluation.traffic import Traffic, clicks_in
from fairrec_core.evidence import CANDIDATE, CONTROL, Evidence, Measure
from fairrec_core.evidence.store import InputName
from fairrec_core.metrics import Impressions, Observations

FEW = 0.01  # of the impressions may lack a user, before the verdict says so
OWN = 0.5  # a truth with this share of its clicks in the log was taken from it


@dataclass(frozen=True)
class Served:
    """All that `sum_traffic` takes. A request without a user has a row of its own among the users."""

    truth: GroundTruth
    traffic: Traffic  # its arms are in the order in which they first occur
    has_users: bool
    joins: Evidence  # how the inputs fit together
    notes: Sequence[str]
    lineage: Mapping[str, str]
    checksum: str | None

    def observations(self, k: int) -> Observations:
        """Of the whole log, whatever its arms. Without other clicks, the log's own are the truth."""
        known = self.truth
        shown = self.traffic.shown
        clicks = clicks_in(shown, (len(known.users), len(known.items))) if known.clicks is None else known.clicks
        return Observations(
            known.users,
            known.items,
            truth=clicks,
            history=known.history,
            k=k,
            impressions=shown,
            logged=self.traffic.logged,
        )


def attributes_in_log(given_shared: Mapping[str, Table], slicings: Sequence[Slicing]) -> list[str]:
    """Without a table of users or of items, their attributes are the log's own columns."""
    items = [name for by in slicings for name in by.item if column_of(name) not in Catalogue.built_in_numbers]
    users = [
        name for by in slicings for name in by.user if not (is_habit(name) and given_shared["history"] is not None)
    ]
    sides = (("item", items), ("user", users))
    found = (f"{side}.{name}" for side, names in sides if given_shared[f"{side}s"] is None for name in names)
    return list(dict.fromkeys(found))


def load_served(
    loader: Loader,
    impressions: Table,
    given_shared: Mapping[str, Table],
    slicings: Sequence[Slicing],
    *,
    arm: str | None = None,
    ruled: Sequence[Measure] = (),
    every: bool = False,
) -> Served:
    """Read a log and the tables beside it.

    Args:
        loader: Knows the columns' names and how to read the files.
        impressions: The log.
        given_shared: The items, users, truth and history, by kind. Each may be None.
        slicings: Their attributes are read, and must exist.
        arm: The log's column of the arms, in an experiment.
        ruled: The measures of the rules, whose evidence is checked.
        every: Whether all other columns of the items and the users are read as attributes too.
    """
    require_one_cut(slicings)
    logged = attributes_in_log(given_shared, slicings)
    listed = [Slicing.parse([name for name in by.attributes if name not in logged]) for by in slicings]
    shared = load_shared(loader, given_shared, listed, every)
    log = read_log(impressions, loader, arm, list(dict.fromkeys(map(column_of, logged))))
    rows = log.rows
    lineage = {kind: one.lineage for kind, one in shared.items()}
    lineage[KIND] = f"{log.source}, {len(rows):,} impressions" + (f", SHA-256 {log.checksum}" if log.checksum else "")

    # Joins are a matter of the distinct ids, which stand in for the log.
    distinct = {f"{side}s": _distinct(log, f"{side}_id", loader) for side in ("user", "item")}
    ids = {side: code_ids([shared, distinct], side) for side in ("user", "item")}
    for side, known in ids.items():
        codes = np.append(known.encode(distinct[f"{side}s"].table[0]), np.int32(-1))
        rows.columns[f"{side}_id"] = codes[rows.columns[f"{side}_id"]]
    population = gather(shared, ids, listed)
    outputs = {CANDIDATE: {f"logged {kind}": one for kind, one in distinct.items()}}
    handed: dict[InputName, object] = {(None, kind): table for kind, table in given_shared.items()}
    handed |= {(CANDIDATE, kind): None for kind in outputs[CANDIDATE]}
    joins = _for_all_rules(Inspection(shared, outputs, ids, population, handed).evidence(ruled), log.source)

    anonymous = int(np.count_nonzero(rows.columns["user_id"] < 0))
    if 0 < anonymous < len(rows):
        rows.notes.append(f"Impressions without a user, whose requests count as users: {anonymous:,} of {len(rows):,}.")
    users = _with_requests(population.users, rows) if anonymous else population.users
    users = users.with_columns(**_attributes(log, "user", len(users), logged, loader))
    items = population.items.with_columns(**_attributes(log, "item", len(population.items), logged, loader))
    history, clicks = (_with_rows(one, len(users)) for one in (population.history, population.truth))
    traffic = _traffic(log)
    if clicks is not None and (shared["truth"].source == log.source or _are_the_logs(clicks, traffic.shown)):
        clicks = None
        rows.notes.append(f"The clicks in {shared['truth'].source} are the log's own, so they are no reference.")
    truth = GroundTruth(users, items, history, clicks, None)
    notes = [*rows.notes, *population.notes]
    return Served(truth, traffic, anonymous <= FEW * len(rows), joins, notes, lineage, log.checksum)


def _distinct(log: Log, column: str, loader: Loader) -> Input:
    return Input(
        pa.table({column: log.labels[column]}), log.source, None, loader.of_file.get(KIND, loader).options.real_ids
    )


def _for_all_rules(joins: Evidence, source: str) -> Evidence:
    """Every rule reads the log, under whichever role."""
    flaws = tuple(flaw._replace(inputs=tuple(name for name in flaw.inputs if name[0] is None)) for flaw in joins.flaws)
    sources = joins.sources | {(role, "recommendations"): source for role in (CANDIDATE, CONTROL)}
    return replace(joins, flaws=flaws, sources=sources)


def _with_requests(users: Users, rows: Rows) -> Users:
    """Gives a user to each request that has none and, where there are no requests either, to each row."""
    user = rows.columns["user_id"]
    count = len(users)
    if (in_request := (user < 0) & rows.has_request()).any():
        requests, codes = np.unique(rows.columns["request_id"][in_request], return_inverse=True)
        user[in_request] = count + codes
        count += len(requests)
    alone = user < 0
    user[alone] = np.arange(count, count + alone.sum(), dtype=np.int32)
    # Numbers in a row fill the buckets too evenly, which would shorten the intervals of a sorted log.
    numbers = pa.array(np.random.default_rng(0).permutation(count + alone.sum() - len(users))).cast(pa.string())
    added = pa.table({"user_id": pc.binary_join_element_wise(" ", numbers, "")})  # no real id starts with a space
    return Users(pa.concat_tables([users.table, added], promote_options="default"))


def _attributes(log: Log, side: str, count: int, logged: Sequence[str], loader: Loader) -> dict[str, pa.Array]:
    """The attributes of one side that are columns of the log."""
    found = {}
    for name in dict.fromkeys(column_of(name) for name in logged if name.startswith(f"{side}.")):
        column = name.partition(".")[2]
        codes, changing = _usual(log.rows.columns[f"{side}_id"], log.rows.columns.pop(name), log.labels[name], count)
        if changing:
            log.rows.notes.append(
                f"{side.capitalize()}s with several values of {column}, counted under the usual one: {changing:,}."
            )
        is_banded = any(column_of(one) == name != one for one in logged)
        lists = loader.list_columns if side == "item" else None
        decimal = loader.of_file.get(KIND, loader).options.decimal if is_banded else "."
        values = attribute_column(
            pa.table({column: log.labels[name]}), column, log.source, lists, decimal, is_banded=is_banded
        )
        found[column] = values.take(pa.array(codes, mask=codes < 0))
    return found


def _usual(entity: np.ndarray, code: np.ndarray, labels: pa.Array, count: int) -> tuple[np.ndarray, int]:
    """Each entity's most frequent code, or -1, and how many have several. A tie goes by the label."""
    usual = np.full(count, -1, np.int32)
    entity = entity[code >= 0]
    code = code[code >= 0]
    usual[entity] = code
    changing = np.zeros(count, bool)
    changing[entity[usual[entity] != code]] = True
    among = changing[entity]
    pairs, times = np.unique(entity[among].astype(np.int64) * len(labels) + code[among], return_counts=True)
    owner, value = np.divmod(pairs, max(len(labels), 1))
    order = np.lexsort((pc.rank(labels).to_numpy()[value], -times, owner))
    first = order[np.flatnonzero(np.diff(owner[order], prepend=-1))]
    usual[owner[first]] = value[first]
    return usual, len(first)


def _with_rows(cells: sparse.csr_array | None, count: int) -> sparse.csr_array | None:
    if cells is not None:
        cells.resize(count, cells.shape[1])
    return cells


def _traffic(log: Log) -> Traffic:
    columns = log.rows.columns
    columns.pop("request_id", None)
    size = len(log.rows)
    shown = Impressions(
        columns["user_id"],
        columns["item_id"],
        columns["clicked"],
        columns.get("position", np.broadcast_to(np.int32(0), size)),
        columns.get("engagement", np.broadcast_to(np.nan, size)),
    )
    day = columns.pop("time").astype("datetime64[D]") if "time" in columns else None
    arms = log.labels["arm"].to_pylist() if "arm" in columns else ()
    return Traffic(shown, frozenset({"position", "engagement"} & set(columns)), day, columns.get("arm"), arms)


def _are_the_logs(clicks: sparse.csr_array, shown: Impressions) -> bool:
    own = clicks_in(shown, clicks.shape)
    return bool(clicks.multiply(own).count_nonzero() >= OWN * clicks.nnz)
