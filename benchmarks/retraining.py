"""Replays real logs night by night, and scores the champion's lists on the following day."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from benchmarks import refit
from benchmarks.harness import Results, research_data
from benchmarks.replay import K, Replay, kuairand, movielens
from benchmarks.replay_peers import peers_ndcg
from fairrec import load_champion, load_config, run_night
from fairrec.audit import audit
from fairrec_core.gate import Outcome

PARTS = ("kuairand", "movielens", "fairness", "simulated", "time")
ROOT = Path(__file__).parents[1]
FLOOR = {"metric": "ndcg@10", "against": "baseline", "max_drop": 0}
DROP = {"metric": "ndcg@10", "against": "champion", "max_drop": "2%"}
CALIBRATED = {"metric": "miscalibration", "max": 0.5, "max_unknown": 0.5}  # many users have no click yet
FEW_USERS = {"metric": "ndcg@10", "min": 0.1}  # most who rate in a tenth of MovieLens are new, so any model ties there


def write_config(folder: Path, replay: Replay, name: str, rules: list[dict[str, Any]], **sections: Any) -> Path:
    """The names of one log share a warehouse, and so its ingest."""
    config = {"name": name, "warehouse": replay.name, "gate": {"rules": rules}} | replay.sections | sections
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(config))
    return path


def served_lists(path: Path, replay: Replay) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Each night's outcome, and the champion's lists after it. They are kept beside the config, for a run to resume."""
    config = load_config(path)
    nights = []
    for night in replay.nights:
        kept = path.with_name(f"{config.name}-{night}")
        if not kept.with_suffix(".json").exists():
            start = time.monotonic()
            decision = run_night(config, night)
            outcome = {"promoted": decision.verdict.outcome == Outcome.PASS, "seconds": time.monotonic() - start}
            print(config.name, night, outcome, *decision.verdict.reasons, *decision.notes, sep="\n  ", flush=True)
            users = replay.events.user_id[replay.events.day <= night + timedelta(1)].unique()
            lists = load_champion(config.warehouse, config.name).recommend_batch(np.sort(users).astype(str), K)
            lists.to_pandas().astype({"user_id": int, "item_id": int}).to_parquet(kept.with_suffix(".parquet"))
            kept.with_suffix(".json").write_text(json.dumps(outcome))
        nights.append(
            (json.loads(kept.with_suffix(".json").read_text()), pd.read_parquet(kept.with_suffix(".parquet")))
        )
    return nights


def next_day_ndcg(replay: Replay, night: date, lists: pd.DataFrame) -> np.ndarray:
    by_user = lists.pivot(index="user_id", columns="rank", values="item_id")
    return replay.ndcg(night, by_user.loc[replay.judged_users(night)].to_numpy())


def ratio_interval(ours: np.ndarray, theirs: np.ndarray, users: np.ndarray) -> np.ndarray:
    """95%, by a bootstrap over users, each with all of their days."""
    sums = pd.DataFrame({"ours": ours, "theirs": theirs}).groupby(users).sum().to_numpy()
    totals = np.random.default_rng(0).poisson(1, (1000, len(sums))) @ sums
    return np.quantile(totals[:, 0] / totals[:, 1], [0.025, 0.975])


def accuracy(results: Results, replay: Replay, path: Path, target: float) -> None:
    outcomes, lists = zip(*served_lists(path, replay), strict=True)
    daily = [next_day_ndcg(replay, night, one) for night, one in zip(replay.nights, lists, strict=True)]
    ours = np.concatenate(daily)
    name = replay.name
    results.report(f"{name}: nights that promote, of {len(outcomes)}", sum(one["promoted"] for one in outcomes))
    results.report(f"{name}: seconds of each night", ", ".join(f"{one['seconds']:.0f}" for one in outcomes))
    results.report(f"{name}: served ndcg@10 of each day", ", ".join(f"{day.mean():.4f}" for day in daily))
    results.report(f"{name}: served ndcg@10", ours.mean())
    peers = peers_ndcg(replay)
    for peer, ndcg in peers.items():
        results.report(f"{name}: ndcg@10 of {peer}", ndcg.mean())
    best = max(peers.values(), key=np.mean)
    results.check(f"{name}: as a multiple of the best peer's", ours.mean() / best.mean(), ">=", target)
    low, high = ratio_interval(ours, best, np.concatenate([replay.judged_users(night) for night in replay.nights]))
    results.report(f"{name}: its 95% interval", f"{low:.3f} to {high:.3f}")
    clicked = sum(
        replay.clicks(night)[one.user_id.to_numpy(), one.item_id.to_numpy()].sum()
        for night, one in zip(replay.nights, lists, strict=True)
    )
    results.check(f"{name}: slots with an item that the user has clicked", clicked, "==", 0)


def miscalibration(replay: Replay, night: date, lists: pd.DataFrame) -> float:
    (videos,) = research_data("kuairand").glob("video_features_basic_*.csv*")
    tags = pd.read_csv(videos, dtype=str)
    items = pd.DataFrame({"item_id": tags.video_id, "categories": tags.tag.str.split(",")})
    history = pd.DataFrame(dict(zip(("user_id", "item_id"), replay.clicks(night).nonzero(), strict=True)))
    decision = audit(recommendations=lists, history=history, items=items, metrics="miscalibration", k=K)
    return next(row.value for row in decision.metrics if row.metric == "miscalibration" and not row.attribute)


def fairness(results: Results, replay: Replay, plain: Path, repaired: Path) -> None:
    outcomes, lists = zip(*served_lists(repaired, replay), strict=True)
    nights = list(zip(replay.nights, lists, strict=True))
    before = [
        miscalibration(replay, night, one)
        for night, (_, one) in zip(replay.nights, served_lists(plain, replay), strict=True)
    ]
    after = [miscalibration(replay, night, one) for night, one in nights]
    results.check("fairness: the plain model's miscalibration, on its best day", min(before), ">", CALIBRATED["max"])
    results.check("fairness: nights that promote, of 7", sum(one["promoted"] for one in outcomes), ">=", 5)
    results.report("fairness: seconds of each night", ", ".join(f"{one['seconds']:.0f}" for one in outcomes))
    results.report("fairness: served miscalibration, on its best day", min(after))
    results.check("fairness: served miscalibration, on its worst day", max(after), "<=", CALIBRATED["max"])
    ndcg = np.concatenate([next_day_ndcg(replay, night, one) for night, one in nights])
    results.report("fairness: served ndcg@10", ndcg.mean())


def usual_night(checkout: Path, path: Path, replay: Replay) -> float:
    """The seconds of `fairrec run` on a second night, in a new process. The first one has ingested the log."""
    kept = path.with_suffix(".seconds")
    if not kept.exists():
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (checkout, checkout / "jobs")))}
        for night in replay.nights[-2:]:
            start = time.monotonic()
            command = [sys.executable, "-m", "fairrec", "run", "-c", path, "--day", str(night)]
            done = subprocess.run(command, env=environment, cwd=checkout, capture_output=True, text=True, check=False)
            print(done.stdout, done.stderr, flush=True)
            done.check_returncode()
        kept.write_text(str(time.monotonic() - start))
    return float(kept.read_text())


def night_times(results: Results, replay: Replay, folder: Path, before: Path) -> None:
    rules = [{"metric": "ndcg@10", "min": 0.01}, DROP | {"max_drop": 0.01}]  # which every timed night passes
    earlier = usual_night(
        before, write_config(folder, replay, "before", rules, model="bpr", warehouse="before"), replay
    )
    results.report("time: seconds of a usual night with bpr, before", earlier)
    for model, target in (("bpr", 1.3), ("auto", 1.5)):
        seconds = usual_night(ROOT, write_config(folder, replay, f"timed-{model}", rules, model=model), replay)
        results.report(f"time: seconds of a usual night with {model}", seconds)
        results.check(f"time: {model}, as a multiple of before", seconds / earlier, "<=", target)


def run(results: Results, parts: list[str], folder: Path, before: Path | None) -> None:
    if {"kuairand", "fairness", "time"} & set(parts):
        videos = kuairand()
        plain = write_config(folder, videos, "plain", [FLOOR, DROP])
    if "kuairand" in parts:
        accuracy(results, videos, plain, 1.1)
    if "movielens" in parts:
        films = movielens(folder)
        accuracy(results, films, write_config(folder, films, "films", [FEW_USERS]), 1.0)
    if "fairness" in parts:
        repaired = write_config(folder, videos, "repaired", [FLOOR, CALIBRATED], remedies=["calibration"])
        fairness(results, videos, plain, repaired)
    if "simulated" in parts:
        refit.run(results)
    if "time" in parts and before:
        night_times(results, videos, folder, before.resolve())
    elif "time" in parts:
        results.report("time", "not measured: give --before")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--before", type=Path, help="a checkout of an earlier release, to time a night against")
    parser.add_argument("--keep", type=Path, help="a folder for the nights. A later run takes up those that it holds")
    options = parser.parse_args()
    results = Results("retraining")
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.keep or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        run(results, options.parts, work, options.before)
    results.finish()
