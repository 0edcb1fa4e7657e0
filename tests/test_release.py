"""Two nights in a row with one recipe, and what other recipes would have made of the second."""

import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from fairrec import Decision, InputError, load_champion, run_night
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.runner import run_step
from fairrec.registry.ledger import Ledger
from fairrec.registry.models import open_model
from fairrec.registry.monitoring import monitored_days
from fairrec.warehouse.boundaries import Fit
from fairrec.warehouse.runs import Run
from fairrec_core.models.ease import Ease
from tests.conftest import Finished
from tests.operations_support import fairrec, metric_figures

pytestmark = pytest.mark.spark
NAME = "daily"
TRAIN_DAYS = 3
EXPOSURE = {"metric": "exposure_share@10", "by": "item.creator_size", "min": 0.001, "evidence": "point"}
WARNS = {"against": "champion", "severity": "warn"}
RULES = [
    EXPOSURE,
    {"metric": "ndcg@10", "max_drop": 0.05} | WARNS,
    {"metric": "recall@10", "by": "item.creator_size", "max_gap_growth": 0.05} | WARNS,
]


@pytest.fixture(scope="module")
def two_nights(finished, tmp_path_factory):
    life = finished.copy_to(tmp_path_factory.mktemp("two_nights"))
    settings = {"split": {"train_days": TRAIN_DAYS}, "pairs": {"window_days": 2}, "evaluation": {"by": []}}
    life.edit(name=NAME, model="ease", remedies=[], gate={"rules": RULES}, **settings)
    for days_back in (1, 0):
        run_night(life.config, finished.promoted.run.day - timedelta(days_back))
    return life


def nights_of(life):
    return [RunContext(life.warehouse, run) for run in Run.find(life.warehouse, name=NAME)]


@pytest.fixture
def second(two_nights, tmp_path):
    """The second night in a copy of the warehouse, to be done again under other sections of the config."""
    life = Finished(shutil.copytree(two_nights.folder, tmp_path / "life"))

    def again(*steps, champion_id=None, **sections):
        night = nights_of(life)[1]
        config = life.config.with_changes(**sections)
        run = replace(night.run, config_json=config.model_dump_json(), config_path=None)
        night = RunContext(life.warehouse, replace(run, champion_id=champion_id or run.champion_id))
        shutil.rmtree(night.decision_folder, ignore_errors=True)
        for step in steps:
            night.result_path(step).unlink()
            run_step(night, step)
        return night

    return again


def clicked(night):
    return {(row["user_id"], row["item_id"]) for row in night.warehouse.rows("events", clicked=True)}


def cells(history, users, items):
    user, item = history.nonzero()
    return set(zip(users.decode(user).to_pylist(), items.decode(item).to_pylist(), strict=True))


def test_last_nights_release_is_judged_tonight_and_replaced_by_one_that_has_seen_tonight(two_nights):
    first, second = nights_of(two_nights)
    entries = Ledger(two_nights.warehouse, NAME).entries()
    assert [entry.model_id for entry in entries] == [first.models["release"], second.models["release"]]
    assert second.models["candidate"] == first.models["release"] and "champion" not in second.models
    assert open_model(second.warehouse, second.models["release"]).manifest.origin.seen.through == second.run.day
    decision = Decision.verify(second.decision_folder)
    assert [(result.fit, result.against) for result in decision.verdict.results] == [
        ("release", None),
        ("judged", "baseline"),
        ("judged", "champion"),
    ]
    assert decision.verdict.results[2].decisive.value == pytest.approx(0)  # its gaps are the champion's own
    assert (decision.attempt, decision.trials) == (1, ())
    assert "ndcg@10" not in {row.metric for row in decision.metrics if row.model == "release"}


def test_each_fit_learns_from_all_that_it_may_and_from_nothing_of_its_gate(two_nights):
    night = nights_of(two_nights)[1]
    day = night.run.day
    events = night.warehouse.rows("events")
    gate_side = {row["request_id"] for row in night.warehouse.rows("pairs", run_id=night.run.run_id, side="gate")}
    randomized = {row["request_id"] for row in events if row["randomized"]}
    for fit, last in ((Fit.JUDGED, day - timedelta(1)), (Fit.RELEASE, day)):
        data = night.dataset.training(fit)
        clicks = [row for row in events if row["clicked"] and night.run.train_from <= row["day"] <= last]
        allowed = {(row["user_id"], row["item_id"]) for row in clicks if row["request_id"] not in gate_side}
        ordinary = {(row["user_id"], row["item_id"]) for row in clicks if row["request_id"] not in randomized}
        assert ordinary < cells(data.history, data.users.ids, data.items.ids) <= allowed
        ages = data.shards[0]().age
        assert ages.dtype == np.float32 and 0 <= ages.min() < 1
        assert (last - night.run.train_from).days < ages.max() <= (last - night.run.train_from).days + 1


def test_served_lists_leave_out_every_click_and_are_those_that_were_judged(two_nights):
    night = nights_of(two_nights)[1]
    stored = open_model(night.warehouse, night.models["release"])
    assert cells(stored.history, stored.model.users, stored.catalogue.ids) == clicked(night)
    rows = night.warehouse.rows("recommendations", run_id=night.run.run_id, model="release")
    assert rows and not {(row["user_id"], row["item_id"]) for row in rows} & clicked(night)
    champion = load_champion(night.warehouse.path, NAME)
    for user in ("u1", "u2", "u3"):
        judged = sorted((row["rank"], row["item_id"]) for row in rows if row["user_id"] == user)
        assert [item for item, _ in champion.recommend(user)] == [item for _, item in judged]


def test_a_usual_night_trains_once(second, monkeypatch):
    fits = []
    fit = Ease.fit
    monkeypatch.setattr(Ease, "fit", lambda *arguments: fits.append(1) or fit(*arguments))
    second("train")
    assert len(fits) == 1
    night = second("train", seed=1)
    assert len(fits) == 3 and night.models["champion"] == night.run.champion_id


def test_under_judged_the_very_fit_is_promoted_and_leaves_out_every_click(second):
    night = second("train", release="judged")
    stored = open_model(night.warehouse, night.lineup.release_id)
    assert (stored.model_id, stored.manifest.origin.seen.through) == (night.models["candidate"], night.run.tune_until)
    assert cells(stored.history, stored.model.users, stored.catalogue.ids) == clicked(night)


def test_a_champion_that_has_seen_the_gates_day_has_a_stand_in(second):
    has_seen = second().models["release"]
    assert "champion" not in second("train", champion_id=has_seen).models
    night = second("train", champion_id=has_seen, model="popular")
    origin = open_model(night.warehouse, night.models["champion"]).manifest.origin
    assert (origin.recipe["model"]["kind"], origin.seen.through) == ("ease", night.run.tune_until)
    assert night.output(graph.TRAIN).refused == {}


def test_a_champion_of_the_same_recipe_is_set_beside_the_release_or_refused(second):
    rules = [{"metric": "coverage", "against": "champion", "max_drop": 0.1}]
    lineup = second("train", gate={"rules": rules}).lineup
    assert lineup.models["champion"] == lineup.models["candidate"] and "champion" in lineup.without_truth
    night = second("train", champion_id=lineup.release_id, split={"train_days": TRAIN_DAYS + 1})
    assert "split.train_days has changed" in night.lineup.refused["champion"]


def test_a_release_that_breaks_a_rule_which_its_judged_fit_met_is_not_promoted(second):
    night = second()
    figures = metric_figures(night.warehouse, night.run.run_id)
    judged, release = (figures[role, "coverage", None, None, None, "value"] for role in ("candidate", "release"))
    bound = {"min" if release < judged else "max": (judged + release) / 2}
    shutil.rmtree(night.warehouse.uri("ledger"))
    night = second("gate", gate={"rules": [{"metric": "coverage", **bound}]})
    (reason,) = Decision.verify(night.decision_folder).verdict.reasons
    assert reason.endswith("This rests on the release; the judged fit meets the rule.")
    with pytest.raises(InputError, match="its verdict is fail"):
        run_step(night, "promote")


def test_after_a_promoting_night_monitor_judges_the_champion_that_served_by_every_rule(two_nights):
    assert "raises no alert" in fairrec(two_nights.path, "monitor")
    served, champion = monitored_days(two_nights.warehouse, NAME)
    assert served.champion_id == champion.champion_id == nights_of(two_nights)[0].models["release"]
    assert [result.metric for result in Decision.verify(champion.folder).verdict.results] == [
        "exposure_share@10",
        "ndcg@10",
        "recall@10",
    ]
    assert all(row["value"] is not None for row in champion.rules)
