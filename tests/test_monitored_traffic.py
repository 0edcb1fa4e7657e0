"""Logged impressions in real Spark: a service with no model of ours, and a promotion that waits for an experiment."""

import shutil
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import yaml

from fairrec import Decision, InputError, load_champion
from fairrec.audit import audit
from fairrec.pipeline import traffic
from fairrec.pipeline.runner import run_step
from fairrec.registry.ledger import Ledger
from fairrec.registry.monitoring import monitored_days
from tests.conftest import Finished
from tests.monitor_support import hook, next_day
from tests.operations_support import actions, fairrec

pytestmark = pytest.mark.spark
DAYS = [date(2025, 1, 1), date(2025, 1, 2)]
ITEMS = pa.table({"item_id": [f"i{n}" for n in range(60)], "size": ["small", "medium", "large"] * 20})
USERS = pa.table({"user_id": [f"u{n}" for n in range(550)], "plan": ["free", "paid"] * 275})
RULES = [
    {"name": "clicks", "owner": "feed team", "metric": "click_rate", "by": "item.size", "min": 0.05},
    {"metric": "click_rate", "by": "user.plan", "max_gap": 0.3},
]


def log_of(day, items, users):
    """Some users are in no table, and so are the items from i60 on."""
    rng = np.random.default_rng(day.day)
    user = np.repeat(np.arange(users), 5 * rng.integers(1, 4, users))
    rows = np.arange(len(user))
    return pa.table(
        {
            "user_id": [f"u{n}" for n in user],
            "item_id": [f"i{n}" for n in rng.choice(items, len(user))],
            "time": [datetime.combine(day, time()) + timedelta(seconds=int(n)) for n in rows],
            "position": rows % 5 + 1,
            "clicked": rng.random(len(user)) < 0.25,
            "engagement": pa.array(rng.exponential(9, len(user)), mask=rows % 7 == 0),
        }
    )


LOGS = [log_of(DAYS[0], np.arange(50), 570), log_of(DAYS[1], np.flatnonzero(np.arange(62) % 3), 600)]


def as_events(log):
    """Each click has a row of its own, just after its view, and the engagement."""
    frame = log.to_pandas()
    views = frame.assign(event="view", engagement=frame.engagement.mask(frame.clicked))
    clicks = frame[frame.clicked].assign(event="click", time=lambda rows: rows.time + timedelta(milliseconds=500))
    return pa.Table.from_pandas(pd.concat([views, clicks]).drop(columns="clicked"), preserve_index=False)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Both days are monitored, the second twice. On it, serving hides the small items."""
    life = Finished(tmp_path_factory.mktemp("service"))
    for name, table in {"items": ITEMS, "users": USERS, "log": as_events(pa.concat_tables(LOGS))}.items():
        pq.write_table(table, life.folder / f"{name}.parquet")
    sources = {
        "impressions": {"path": "log.parquet", "clicked_when": {"event": ["click"]}},
        "items": {"path": "items.parquet", "attributes": ["size"]},
        "users": {"path": "users.parquet", "attributes": ["plan"]},
    }
    with hook() as team, pytest.MonkeyPatch.context() as patch:
        patch.setattr(traffic, "ROWS_A_SHARD", 2000)
        monitor = {"rollback": True, "owners": {"feed team": team.url}}
        life.path.write_text(yaml.safe_dump({"name": "feed", "sources": sources, "gate": {"rules": RULES}}))
        life.edit(monitor=monitor)
        fairrec(life.path, "monitor", "--day", DAYS[0])
        life.printed = [fairrec(life.path, "monitor", exit_code=3) for _ in range(2)]
    life.told = team.received
    return life


def test_a_group_that_vanishes_from_the_log_is_a_breach_without_any_model(service):
    sound, broken = monitored_days(service.warehouse, "feed")
    assert (sound.outcome, broken.outcome, broken.champion_id) == ("pass", "fail", None)
    assert [row["outcome"] for row in broken.rules] == ["inconclusive", "pass", "fail"]
    assert (broken.rules[-1]["segment"], broken.rules[-1]["value"]) == ("small", 0)
    assert "feed had no champion" in service.printed[0] and service.printed[0] == service.printed[1]
    assert [row["day"] for row in Decision.verify(broken.folder).trend] == [DAYS[0]] * 2
    assert "From day to day" in (service.warehouse.path / "reports/feed-served/latest.html").read_text()


def test_the_owner_is_told_once_and_the_hook_is_stored_nowhere(service):
    (message,) = service.told
    assert (message["owner"], message["day"]) == ("feed team", str(DAYS[1]))
    assert "secret-token" not in repr(service.warehouse.rows("runs")) + service.printed[0]
    assert not list(service.warehouse.path.glob("work/*/dataset"))


def test_spark_and_audit_give_the_same_figures(service):
    before, shown = LOGS
    clicks = before.filter(before["clicked"]).select(["user_id", "item_id"])
    items = ITEMS.append_column("cold", pc.invert(pc.is_in(ITEMS["item_id"], before["item_id"].combine_chunks())))
    items = pa.concat_tables([items, pa.table({"item_id": ["i61"], "size": [None], "cold": [True]}, items.schema)])
    by = ["item.size", "user.plan", "user.activity", "user.taste"]
    audited = audit(impressions=shown, items=items, users=USERS, history=clicks, truth=clicks, by=by)
    in_spark = monitored_days(service.warehouse, "feed")[-1].decision

    def figures(decision):
        return {
            (row.metric, row.attribute, row.segment, row.level, name): getattr(row, name)
            for row in decision.metrics
            for name in ("value", "raw", "low", "high", "n", "users")
            if getattr(row, name) is not None
        }

    measured = {key[0].partition("@")[0] for key in figures(in_spark)}
    assert measured >= {"click_rate", "equal_position_click_rate", "engagement", "cold_share", "popularity_lift"}
    assert figures(in_spark) == pytest.approx(figures(audited), rel=1e-6)


def test_a_promotion_waits_until_the_arm_of_that_very_model_passes(copied):
    shutil.rmtree(copied.warehouse.uri("ledger"))
    night = copied.promoted
    model_id = night.models["release"]
    log = next_day()
    arms = np.array(["old", model_id, "another"])
    labels = arms[[int(user[1:]) % 3 for user in log["user_id"].to_pylist()]]
    pq.write_table(log.append_column("arm", pa.array(labels)), copied.folder / "next.parquet")
    config = yaml.safe_load(copied.path.read_text())
    config["sources"]["impressions"] = [
        config["sources"]["impressions"],
        {"path": "next.parquet", "attributes": ["arm"]},
    ]

    def allow(drop):
        rules = [*config["gate"]["rules"], {"metric": "click_rate", "against": "control", "max_drop": drop}]
        copied.edit(sources=config["sources"], gate={"rules": rules}, experiment={"arm": "arm", "control": "old"})

    allow(0.1)
    assert run_step(night, "promote").facts.untested == model_id
    with pytest.raises(InputError, match="waits for an experiment"):
        fairrec(copied.path, "approve", night.run.run_id)
    assert not actions(copied.warehouse)
    assert load_champion(copied.warehouse.path, "demo", model_id).recommend("u1")
    with pytest.raises(InputError, match="has passed the gate"):
        load_champion(copied.warehouse.path, "demo", copied.blocked.models["release"])

    assert f"Model {model_id} is now the champion" in fairrec(copied.path, "monitor")
    looks = {one.decision.experiment.treatment: one for one in monitored_days(copied.warehouse, "demo")[1:]}
    assert {label: look.outcome for label, look in looks.items()} == {model_id: "pass", "another": "pass"}
    sizes = {arm: len(set(log["user_id"].filter(labels == arm).to_pylist())) for arm in arms}
    assert (looks[model_id].decision.experiment.sizes, looks[model_id].decision.experiment.look) == (sizes, 1)
    (entry,) = Ledger(copied.warehouse, "demo").entries()
    assert (entry.model_id, entry.who) == (model_id, "fairrec monitor") and looks[model_id].run.run_id in entry.reason

    shutil.rmtree(copied.warehouse.uri("ledger"))
    allow(0.09)  # the look was judged by other rules
    assert run_step(night, "promote").facts.untested == model_id
    allow(0.1)
    shutil.rmtree(looks[model_id].folder)  # another arm's pass is no pass of this model
    assert run_step(night, "promote").facts.untested == model_id
