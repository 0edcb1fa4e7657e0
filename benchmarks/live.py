"""Logged impressions and A/B tests: error rates, agreement with gbstats, memory, and a real log."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks import monitor
from benchmarks.harness import Results, peer_python, research_data
from benchmarks.live_traffic import ITEMS, LABELS, SMALL, Effect, evidence_of, first_days, simulate
from benchmarks.timing import run_peer
from fairrec.audit import audit
from fairrec_core.evidence import CANDIDATE, CONTROL, Evidence
from fairrec_core.evidence.differences import difference_of
from fairrec_core.evidence.sums import USER_CAP
from fairrec_core.gate import Gate, Outcome, Verdict
from fairrec_core.gate.experiment import Design, compare_arms, decide_experiment
from fairrec_core.gate.sizing import users_needed

DESIGN = Design(LABELS[0])
USERS = 2_000
LOOKS = 28
PAST = 1.01  # times its bound
CLICKS = {"metric": "click_rate", "against": "control"}
RULES = {
    "max_drop": CLICKS | {"max_drop": 0.015},
    "max_gap_growth": CLICKS | {"by": "item.size", "max_gap_growth": 0.03},
    "max_drop in percent": CLICKS | {"max_drop": "10%"},
}
PAST_THE_FIRST_TWO = Effect(on_small=PAST * 0.03)
COMPARED = {  # metric, attribute, segment
    "click_rate": ("click_rate", None, None),
    "engagement": ("engagement", None, None),
    "click_rate of a group": ("click_rate", "item.size", "small"),
    "exposure_share of a group": ("exposure_share@10", "item.size", "small"),
}
OBSERVING = Gate(
    mode="observe", rules=[{"metric": name, "by": by or (), "min": 0} for name, by, _ in COMPARED.values()]
)
ROWS = 10_000_000
START = 1_767_225_600_000_000  # 2026, in microseconds
METERED = (
    "import atexit, sys; from fairrec.cli import app; "
    "atexit.register(lambda: print(next(l for l in open('/proc/self/status') if 'VmHWM' in l), file=sys.stderr)); app()"
)


def check_rate(results: Results, name: str, count: int, runs: int) -> None:
    """At most 5%, within two standard errors."""
    results.check(f"{name}, of {runs:,}", count / runs, "<=", round(0.05 + 2 * math.sqrt(0.05 * 0.95 / runs), 4))


def verdicts(gate: Gate, evidence: Evidence) -> list[Verdict]:
    return [decide_experiment(gate, own, experiment) for experiment, own in compare_arms(gate, evidence, DESIGN)]


def passed(names: list[str], found: list[Verdict]) -> set[str]:
    """The rules that any treatment passed."""
    results = (zip(names, verdict.results, strict=True) for verdict in found)
    return {name for pairs in results for name, result in pairs if result.outcome == Outcome.PASS}


def equal_arms(results: Results) -> None:
    runs = 2_000
    rng = np.random.default_rng(0)
    found = Counter[str]()
    for _ in range(runs):
        traffic = simulate(rng, USERS, [Effect()])
        ((_, own),) = compare_arms(OBSERVING, evidence_of(traffic, OBSERVING.measures), DESIGN)
        for name, where in COMPARED.items():
            change = difference_of(own, *where)
            found[name] += not (change.low is not None and change.high is not None and change.low <= 0 <= change.high)
        arms = [traffic.shown.clicked[traffic.arm == arm] for arm in (0, 1)]
        error = math.sqrt(sum(one.var() / len(one) for one in arms))
        found["rows"] += abs(arms[1].mean() - arms[0].mean()) > 1.96 * error
    for name in COMPARED:
        check_rate(results, f"A/A tests that report a difference in {name}", found[name], runs)
    results.report("the same for click_rate, by a z-test over rows", found["rows"] / runs)


def one_look(results: Results) -> None:
    """The whole error rate goes to this look, which is the hardest case."""
    runs = 600
    rng = np.random.default_rng(1)
    cases = {
        "a treatment": (list(RULES)[:2], [PAST_THE_FIRST_TWO]),
        "any of three treatments": (list(RULES)[:2], [PAST_THE_FIRST_TWO] * 3),
        "one treatment": (list(RULES)[2:], [Effect(relative=PAST * 0.1)]),
    }
    for who, (names, effects) in cases.items():
        gate = Gate(rules=[RULES[name] for name in names], error_budget="per_decision")
        found = Counter[str]()
        for _ in range(runs):
            traffic = simulate(rng, USERS * (len(effects) + 1), effects)
            found.update(passed(names, verdicts(gate, evidence_of(traffic, gate.measures))))
        for name in names:
            check_rate(results, f"{who} just past {name} passes a single look", found[name], runs)


def daily_looks(results: Results) -> None:
    runs = 200
    rng = np.random.default_rng(2)
    names = list(RULES)[:2]
    gate = Gate(rules=[RULES[name] for name in names])
    unspent = Gate(rules=gate.rules[:1], error_budget="per_decision")
    found = Counter[str]()
    for _ in range(runs):
        traffic = simulate(rng, 2 * USERS, [PAST_THE_FIRST_TWO], LOOKS)
        ever: set[str] = set()
        for day in range(1, LOOKS + 1):
            evidence = evidence_of(first_days(traffic, day), gate.measures)
            ever |= passed(names, verdicts(gate, evidence))
            if "unspent" not in ever:
                ever |= passed(["unspent"], verdicts(unspent, evidence))
        found.update(ever)
    for name in names:
        check_rate(results, f"a treatment just past {name} passes on any of {LOOKS} days", found[name], runs)
    results.report("the same for max_drop, were each look judged as the only one", found["unspent"] / runs)


def size_asked_for(results: Results) -> None:
    """A first look after two days asks for a size. A new experiment of that size, at the same rate, is then judged."""
    runs = 125
    rng = np.random.default_rng(3)
    for name, rules in {**{name: [rule] for name, rule in RULES.items()}, "all three": list(RULES.values())}.items():
        gate = Gate(rules=rules)
        sizes = []
        passes = 0
        for _ in range(runs):
            ((first, own),) = compare_arms(
                gate, evidence_of(simulate(rng, USERS, [Effect()], 2), gate.measures), DESIGN
            )
            size = users_needed(gate, decide_experiment(gate, own, first), first)
            assert size is not None
            sizes.append(size)
            traffic = simulate(rng, size, [Effect()], math.ceil(2 * size / USERS))
            passes += verdicts(gate, evidence_of(traffic, gate.measures))[0].outcome == Outcome.PASS
        results.report(f"users asked for under {name}, median", np.median(sizes))
        results.check(f"an equal treatment passes {name} at that size, of {runs}", passes / runs, ">=", 0.9)


def beside_gbstats(results: Results) -> None:
    """gbstats gets each user's sums, once as they are and once capped as ours are."""
    rng = np.random.default_rng(4)
    ours = []
    given: dict[str, list[np.ndarray]] = {"case": [], "arm": [], "top": [], "bottom": []}
    for _ in range(10):
        traffic = simulate(rng, 40_000, [Effect(on_small=0.01)])
        shown = traffic.shown
        assert traffic.arm is not None
        log = {"user_id": shown.user, "item_id": ITEMS.ids.decode(shown.item), "clicked": shown.clicked}
        log |= {"engagement": shown.engagement, "arm": np.array(LABELS)[traffic.arm]}
        decision = audit(
            impressions=pa.table(log), items=ITEMS.table, arm="arm", control=LABELS[0], gate=OBSERVING, metrics=()
        )
        assert decision.experiment is not None
        changes = {(one.metric, one.attribute, one.segment): one for one in decision.experiment.differences}
        raw = {(row.model, row.metric, row.attribute, row.segment): row.raw or 0 for row in decision.metrics}
        arm = traffic.arm[np.flatnonzero(np.diff(shown.user, prepend=-1))]
        is_small = shown.item == SMALL
        everywhere = np.ones(len(shown), bool)
        tops = (shown.clicked, np.nan_to_num(shown.engagement), shown.clicked & is_small, is_small)
        for where, *parts in zip(COMPARED.values(), tops, (everywhere, everywhere, is_small, everywhere), strict=True):
            top, bottom = (np.bincount(shown.user, part) for part in parts)
            change = changes[where]
            ours.append([change.difference, change.low, change.high, raw[CANDIDATE, *where] - raw[CONTROL, *where]])
            for weight in (np.minimum(1, USER_CAP / np.maximum(bottom, 1)), 1):
                case = np.full(len(arm), len(given["case"]))
                for name, column in zip(given, (case, arm, top * weight, bottom * weight), strict=True):
                    given[name].append(column)
    python = peer_python("gbstats", "gbstats==0.8.0")
    theirs = run_peer(python, "gbstats_arms", {name: np.concatenate(parts) for name, parts in given.items()})["rows"]
    own = np.array(ours, float)
    capped = theirs[::2]
    plain = theirs[1::2]
    results.check("largest departure of a difference from gbstats'", np.abs(own[:, 0] - capped[:, 0]).max(), "<=", 1e-9)
    results.check("the same of `raw`, from gbstats' without the cap", np.abs(own[:, 3] - plain[:, 0]).max(), "<=", 1e-9)
    for number, name in enumerate(COMPARED):
        width, with_cap, without = (np.diff(one[number :: len(COMPARED), 1:3])[:, 0] for one in (own, capped, plain))
        ratios = width / with_cap
        results.report(
            f"width of our interval over gbstats', {name}",
            f"{ratios.mean():.3f} ({ratios.min():.2f} to {ratios.max():.2f})",
        )
        results.report(f"the same over gbstats' without the cap, {name}", (width / without).mean())


def memory(results: Results, file: str, *, has_users: bool = True) -> None:
    """A million users with ids of 32 characters, 50,000 items in ten groups, requests of ten, two arms, 14 days."""
    units = "md5(u::VARCHAR) AS user_id, md5('r' || r) AS request_id," if has_users else ""
    tables = {
        file: f"""
            SELECT {units} 'v' || hash(5 * n + 1) % 50000 AS item_id, n % 10 + 1 AS position,
                hash(5 * n + 2) % 10 = 0 AS clicked, if(clicked, hash(5 * n + 3) % 600 / 10, NULL) AS engagement,
                make_timestamp(r * 1200000 + {START}) AS time,
                if(hash(5 * {"u" if has_users else "n"} + 4) % 2 = 0, 'a', 'b') AS arm
            FROM (SELECT range AS n, n // 10 AS r, hash(5 * r) % 1000000 AS u FROM range({ROWS}))""",
        "items.csv": "SELECT 'v' || range AS item_id, 'g' || range % 10 AS size FROM range(50000)",
    }
    flags = ["--impressions", file, "--items", "items.csv", "--arm", "arm", "--control", "a", "-c", "rules.yaml"]
    if has_users:
        tables["users.csv"] = "SELECT md5(range::VARCHAR) AS user_id, 'c' || range % 5 AS country FROM range(1000000)"
        flags += ["--users", "users.csv", "--by", "user.country"]
    name = file if has_users else f"{file} without users or requests"
    with tempfile.TemporaryDirectory() as folder:
        for table, query in tables.items():
            duckdb.execute(f"COPY ({query}) TO '{folder}/{table}'")
        Path(folder, "rules.yaml").write_text(json.dumps({"gate": {"rules": list(RULES.values())}}))
        Path(folder, "metered.py").write_text(METERED)
        command = [sys.executable, "metered.py", "audit", *flags, "--json", "--out", "out"]
        start = time.perf_counter()
        before = os.times()
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if run.returncode:
        sys.exit(f"the audit of {name} did not pass: {run.stderr}")
    results.check(f"GB for {ROWS:,} impressions in {name}", int(run.stderr.split()[-2]) * 1024 / 1e9, "<=", 2)
    results.report(f"seconds for {name}", time.perf_counter() - start)
    results.report(f"CPU seconds for {name}", sum(os.times()[2:4]) - sum(before[2:4]))
    counted = next(row["n"] for row in json.loads(run.stdout)["metrics"] if row["metric"] == "click_rate")
    results.check(f"share of the rows of {name} in its treatment", round(counted / ROWS, 2), "==", 0.5)


def open_bandit(results: Results) -> None:
    """Thompson sampling against random lists, in each campaign. The log has neither users nor requests."""
    folder = research_data("open-bandit")
    rules: list[dict[str, Any]] = [
        CLICKS | {"max_drop": "5%"},
        {"metric": "exposure_ratio@3", "by": "item.item_feature_3", "relative_to": "catalogue", "min": 0.5},
    ]
    for campaign in ("all", "men", "women"):
        decision = audit(
            impressions=folder / "impressions.parquet",
            items=folder / "items.parquet",
            arm="policy",
            control="random",
            k=3,
            columns={"time": "timestamp"},
            read={"where": {"campaign": campaign}, "items.where": {"campaign": campaign, "policy": "random"}},
            gate={"rules": rules},
        )
        assert decision.experiment is not None
        clicks, exposure = decision.verdict.results
        for one in decision.experiment.differences:
            if one.metric == "exposure_share@3" or (one.metric, one.segment) == ("click_rate", None):
                figures = f"{one.control:.4f} and {one.treatment:.4f} ({one.low:+.4f} to {one.high:+.4f})"
                results.report(f"{campaign}: {one.metric} of {(one.segment or 'all')[:6]}, random and bts", figures)
        results.check(f"{campaign}: too little data on click rates", clicks.outcome == Outcome.INCONCLUSIVE, "==", 1)
        results.report(f"{campaign}: rows asked for", decision.experiment.users_needed)
        results.report(f"{campaign}: every group gets half of its share of the catalogue", exposure.outcome)


PARTS: dict[str, Callable[[Results], None]] = {
    "aa": equal_arms,
    "one-look": one_look,
    "daily-looks": daily_looks,
    "size": size_asked_for,
    "gbstats": beside_gbstats,
    "parquet": partial(memory, file="log.parquet"),
    "csv": partial(memory, file="log.csv"),
    "no-users": partial(memory, file="log.parquet", has_users=False),
    "open-bandit": open_bandit,
    "spark": monitor.in_spark,
    "kuairand": monitor.kuairand,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    results = Results("live")
    for part in parser.parse_args().parts:
        PARTS[part](results)
    results.finish()


if __name__ == "__main__":
    main()
