"""`scan --suggest` and then `audit` on real data, with an SVD that fairrec did not train. A part of `scan`."""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

import fairrec
from benchmarks import outside_models
from benchmarks.harness import Results
from fairrec.audit import audit, request
from fairrec.audit.inputs import Loader
from fairrec.audit.loading import load_tables
from fairrec.config import load_gate
from fairrec_core.evidence import CANDIDATE
from fairrec_core.gate import Gate, Outcome
from fairrec_core.scan import Finding

K = 10
Tables = Mapping[str, pd.DataFrame]


def best(candidates: pd.DataFrame) -> pd.DataFrame:
    return candidates.sort_values(["user_id", "score"], ascending=[True, False]).groupby("user_id").head(K)


def random_lists(users: np.ndarray, tables: Tables) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    items = np.concatenate([rng.choice(len(tables["items"]), K, replace=False) for _ in users])
    return pd.DataFrame({"user_id": users.repeat(K), "item_id": items, "rank": np.resize(np.arange(K) + 1, len(items))})


def popular_lists(users: np.ndarray, tables: Tables) -> pd.DataFrame:
    """Without the items that a user has had."""
    hits = tables["history"].item_id.value_counts().head(outside_models.DEPTH).rename("score").reset_index()
    lists = pd.DataFrame({"user_id": users}).merge(hits, how="cross").merge(tables["history"], "left", indicator=True)
    return best(lists[lists.pop("_merge") == "left_only"])


def halved(candidates: pd.DataFrame, tables: Tables, finding: Finding) -> pd.DataFrame:
    """For every other user, the group's items go to the end of the candidates."""
    shared = {kind: tables[kind] for kind in ("items", "history")}
    own = {CANDIDATE: {"recommendations": candidates.head(1)}}
    items = load_tables(Loader.of(None, None), own, shared, [finding.by]).population.items
    groups = items.segments(*finding.by.item)
    inside = groups.members[:, [groups.labels.index(finding.segment)]].nonzero()[0]
    ids = np.array(items.ids.decode(inside).to_pylist(), int)
    buried = candidates.item_id.isin(ids) & (candidates.user_id % 2 == 0)
    return best(candidates.assign(score=candidates.score - 1e3 * buried))


def guarded(findings: Iterable[Finding], gate: Gate) -> Iterator[tuple[Finding, Gate | None]]:
    """Each group of items once, with only the rule on its exposure."""
    for finding in {(one.by, one.segment): one for one in findings if one.by.item and not one.by.user}.values():
        own = [r for r in gate.rules if r.reference and r.slicing == finding.by and finding.segment in r.named_segments]
        yield finding, Gate(rules=own) if own else None


def suggest(results: Results) -> None:
    for data in outside_models.DATA:
        with tempfile.TemporaryDirectory() as folder:
            on_data(results, data, Path(folder))


def on_data(results: Results, data: str, folder: Path) -> None:
    tables = {kind: pd.read_parquet(path) for kind, path in outside_models.files(data, "svd").items()}
    candidates = tables.pop("recommendations")
    lists = best(candidates)
    users = lists.user_id.unique()
    file = folder / "rules.yaml"
    found = fairrec.scan(recommendations=lists, **tables, suggest=file)
    gate = load_gate(file)
    results.report(f"{data}: findings", len(found.findings))
    results.report(f"{data}: suggested rules", len(gate.rules))

    def outcome(own: pd.DataFrame, rules: request.Rules = file, shared: Tables = tables) -> Outcome | None:
        return audit(recommendations=own, **shared, gate=rules, metrics="ndcg").verdict.outcome

    results.check(f"{data}: the model passes", outcome(lists) == Outcome.PASS, "==", 1)
    for name, make in (("random", random_lists), ("most-popular", popular_lists)):
        results.check(f"{data}: {name} lists fail", outcome(make(users, tables)) == Outcome.FAIL, "==", 1)

    groups = list(guarded(found.findings, gate))
    outcomes = [outcome(halved(candidates, tables, finding), rules) for finding, rules in groups if rules]
    results.report(f"{data}: found groups of items with a bound on their exposure", len(outcomes))
    results.check(f"{data}: of those, halved and passed", outcomes.count(Outcome.PASS), "==", 0)
    results.report(f"{data}: of those, halved and failed", outcomes.count(Outcome.FAIL))
    slots = [1 - len(lists.merge(halved(candidates, tables, one))) / len(lists) for one, rules in groups if not rules]
    results.report(f"{data}: found groups with next to no exposure, and so no bound", len(slots))
    results.report(f"{data}: the most slots that halving one of those changes, as a share", max(slots, default=0))
    first = next(finding for finding, rules in groups if rules)
    is_stopped = outcome(halved(candidates, tables, first)) != Outcome.PASS
    results.check(f"{data}: with the first bounded group halved, the whole file does not pass", is_stopped, "==", 1)

    halves = [{**tables, "truth": tables["truth"][tables["truth"].user_id % 2 == n]} for n in (0, 1)]
    fairrec.scan(recommendations=lists[lists.user_id % 2 == 0], **halves[0], suggest=folder / "half.yaml")
    other = audit(recommendations=lists[lists.user_id % 2 == 1], **halves[1], gate=folder / "half.yaml", metrics="ndcg")
    passes = [result.outcome == Outcome.PASS for result in other.verdict.results]
    share = f"{sum(passes)} of {len(passes)}"
    results.report(f"{data}: rules from half of the users that the other half passes", share)
    print(*other.verdict.reasons, sep="\n", file=sys.stderr)
