"""`scan --suggest`, and then `audit` with the file as it was written."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fairrec
from fairrec.audit import audit
from fairrec.cli import app
from fairrec.config import load_gate
from fairrec_core.errors import InputError

USERS = 3_000
ITEMS = 200
ODD = "1e3"  # a label that YAML reads as a number unless it is quoted
ODDER = "a: #b {c}"


def frame(items):
    users, k = items.shape
    ranks = np.tile(np.arange(1, k + 1), users)
    return pd.DataFrame({"user_id": np.arange(users).repeat(k), "item_id": items.ravel(), "rank": ranks})


def best(scores, k=10):
    return np.argsort(-scores, axis=1)[:, :k]


class World:
    """The model buries the first 50 items, and serves the old users of one city badly."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.liking = 2 * rng.normal(size=(USERS, ITEMS)) + np.resize(np.linspace(1, 0, 50), ITEMS)
        self.buried = np.arange(ITEMS) < 50
        age = rng.uniform(18, 80, USERS).round(1)
        city = rng.choice([ODDER, "Oslo", "Rome"], USERS)
        noise = np.where((city == ODDER) & (age > 64), 30, 1)[:, None]
        clicks = best(self.liking + rng.gumbel(size=self.liking.shape), 10)
        self.scores = self.liking + noise * rng.normal(size=self.liking.shape) - 1.2 * self.buried
        np.put_along_axis(self.scores, clicks[:, ::2], -np.inf, axis=1)
        self.shared = {
            "history": frame(clicks[:, ::2]).drop(columns="rank"),
            "truth": frame(clicks[:, 1::2]).drop(columns="rank"),
            "items": pd.DataFrame({"item_id": np.arange(ITEMS), "kind": np.where(self.buried, ODD, "long")}),
            "users": pd.DataFrame({"user_id": np.arange(USERS), "age": age, "city": city}),
        }

    def outcome(self, scores, rules):
        decision = audit(recommendations=frame(best(scores)), **self.shared, gate=rules, metrics="ndcg")
        return decision.verdict.outcome


@pytest.fixture(scope="module")
def world():
    return World()


@pytest.fixture(scope="module")
def rules(world, tmp_path_factory):
    path = tmp_path_factory.mktemp("suggested") / "rules.yaml"
    found = fairrec.scan(recommendations=frame(best(world.scores)), **world.shared, suggest=path)
    assert "Random lists fail. Most-popular lists fail." in found.notes[-1]
    return path


def test_the_model_passes_and_random_and_most_popular_lists_fail(world, rules):
    popularity = np.bincount(world.shared["history"].item_id, minlength=ITEMS)
    assert world.outcome(world.scores, rules) == "pass"
    assert world.outcome(np.random.default_rng(1).random((USERS, ITEMS)), rules) == "fail"
    assert world.outcome(np.tile(popularity, (USERS, 1)), rules) == "fail"


def test_a_found_group_of_items_cannot_lose_half_of_its_exposure(world, rules):
    halved = world.scores - 100 * np.outer(np.arange(USERS) % 2, world.buried)
    lists = frame(best(halved))
    results = audit(recommendations=lists, **world.shared, gate=rules, metrics="ndcg").verdict.results
    (ratio,) = (one for one in results if (one.metric, one.attribute) == ("exposure_ratio@10", "item.kind"))
    assert (ratio.outcome, ratio.decisive.segment) == ("fail", ODD)


def test_a_crossing_with_a_band_becomes_a_rule(rules):
    bounds = {rule.by: rule.min for rule in load_gate(rules).rules if rule.metric == "recall@10"}
    assert list(bounds["user.age:q4", "user.city"]) == [f"Q4 × {ODDER}"]


def test_each_rule_has_a_comment_with_its_value_and_the_change_that_it_detects(rules):
    *comments, _ = rules.read_text("utf-8").split("\n    - ")
    assert len(comments) == len(load_gate(rules).rules)
    assert all("oday " in text and "smallest change" in text for text in comments)


def test_the_rules_that_are_offered_in_comments_load_too(rules, tmp_path):
    path = tmp_path / "all.yaml"
    path.write_text(rules.read_text("utf-8").replace("# - {", "- {"), "utf-8")
    assert any(rule.max_gap_growth for rule in load_gate(path).rules)


def test_the_command_states_its_cut_off_and_overwrites_nothing(world, tmp_path):
    words = ["scan", "--k", "5", "--by", "item.kind", "--suggest", str(path := tmp_path / "rules.yaml")]
    for kind, table in (world.shared | {"recommendations": frame(best(world.scores))}).items():
        table.to_parquet(tmp_path / f"{kind}.parquet")
        words += [f"--{kind}", str(tmp_path / f"{kind}.parquet")]
    assert [CliRunner().invoke(app, words).exit_code for _ in range(2)] == [0, 0]
    assert "evaluation: {k: 5}" in path.read_text("utf-8")
    for own in (path.read_text("utf-8") + "# edited\n", "name: feed\n"):
        path.write_text(own, "utf-8")
        assert CliRunner().invoke(app, words).exit_code != 0
        assert path.read_text("utf-8") == own


def test_too_few_users_give_a_file_that_only_observes(world, tmp_path):
    few = {kind: table[table.user_id < 5] for kind, table in world.shared.items() if kind in ("truth", "history")}
    found = fairrec.scan(recommendations=frame(best(world.scores[:5])), **few, suggest=tmp_path / "rules.yaml")
    assert load_gate(tmp_path / "rules.yaml").mode == "observe"
    assert "allows no rule" in found.notes[-1]


def test_a_log_of_impressions_gives_rules_that_it_passes(world, tmp_path):
    log = frame(best(world.scores)).rename(columns={"rank": "position"})
    log["clicked"] = np.random.default_rng(2).random(len(log)) < np.where(world.buried[log.item_id], 0.3, 0.1)
    given = {"impressions": log, "items": world.shared["items"]}
    fairrec.scan(**given, suggest=tmp_path / "rules.yaml")
    results = audit(**given, gate=tmp_path / "rules.yaml").verdict.results
    assert {"click_rate", "exposure_ratio@10"} <= {result.metric for result in results}
    assert [result.reason for result in results if result.outcome != "pass"] == []


def test_lists_without_a_catalogue_give_rules_that_they_pass(world, tmp_path):
    given = {kind: world.shared[kind][lambda table: table.user_id < 400] for kind in ("truth", "history")}
    given["recommendations"] = frame(best(world.scores[:400]))
    fairrec.scan(**given, suggest=tmp_path / "rules.yaml")
    assert audit(**given, gate=tmp_path / "rules.yaml", metrics="ndcg").verdict.outcome == "pass"


@pytest.mark.parametrize("label", ["NO", "16:9", None])
def test_a_group_keeps_its_rule_whatever_its_label(world, label, tmp_path):
    items = world.shared["items"].assign(kind=np.where(world.buried, label, "long"))
    given = {"recommendations": frame(best(world.scores)), "truth": world.shared["truth"], "items": items}
    fairrec.scan(**given, metrics="exposure_ratio", suggest=tmp_path / "rules.yaml")
    assert [list(rule.min) for rule in load_gate(tmp_path / "rules.yaml").rules if rule.by] == [[label or "unknown"]]
    assert audit(**given, gate=tmp_path / "rules.yaml", metrics=[]).verdict.outcome == "pass"


def test_files_that_do_not_join_get_no_rules(world, tmp_path):
    shared = world.shared | {"users": world.shared["users"].assign(user_id=[f"{n:04}" for n in range(USERS)])}
    with pytest.raises(InputError, match="leading zeros"):
        fairrec.scan(recommendations=frame(best(world.scores)), **shared, suggest=tmp_path / "rules.yaml")
    assert not (tmp_path / "rules.yaml").exists()
