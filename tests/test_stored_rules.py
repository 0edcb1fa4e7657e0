"""The rules on ratios and on the growth of a gap, from an audit's frames to a stored decision."""

import json

import numpy as np
import pandas as pd
import pytest

from fairrec import Decision, InputError
from fairrec.audit import audit

ITEMS = pd.DataFrame({"item_id": ["a", "b", "c"], "size": ["small", "large", "large"]})
GROWTH = {"metric": "recall@1", "by": "user.plan", "against": "champion", "max_gap_growth": 0.2}
RATIO = {"metric": "exposure_ratio@1", "by": "item.size"}


def audited(plans, rules, **tables):
    """Of each plan's users, the given number get the small item that all click. The champion gives it to 10 more."""
    users = pd.DataFrame({"plan": [plan for plan, (size, _) in plans.items() for _ in range(size)]})
    users["user_id"] = [f"u{n}" for n in range(len(users))]
    lead = np.concatenate([np.arange(size) - hits for size, hits in plans.values()])
    ids = users[["user_id"]]
    lists = [ids.assign(item_id=np.where(lead < more, "a", "b"), rank=1) for more in (0, 10)]
    truth = pd.concat([ids.assign(item_id="a"), ids[::2].assign(item_id="c")])
    given = {"recommendations": lists[0], "champion": {"recommendations": lists[1]}, "truth": truth, "items": ITEMS}
    return audit(**given | tables, users=users, gate={"rules": rules}, metrics="recall", k=1)


def test_a_stored_decision_verifies_and_keeps_names_and_owners(tmp_path):
    rules = [
        GROWTH | {"name": "no less fair", "owner": "ranking team"},
        RATIO | {"min": {"small": 0.5}, "max": 3},
        RATIO | {"relative_to": {"small": 0.9, "large": 0.1}, "min": 0.8, "exclude": "large"},
    ]
    decision = audited({"free": (400, 300), "paid": (200, 100), "trial": (300, 150)}, rules)
    assert [row["outcome"] for row in decision.rule_rows] == ["pass", "pass", "fail"]
    decision.write(tmp_path)
    stored = Decision.verify(tmp_path)
    assert "was recomputed" in stored.verification
    assert (stored.verdict, stored.gate.digest) == (decision.verdict, decision.gate.digest)
    first = json.loads((tmp_path / "decision.json").read_text())["rules"][0]
    assert (first["name"], first["owner"]) == ("no less fair", "ranking team")


def test_no_check_gives_away_the_segment_that_hides_a_small_one():
    crossed = RATIO | {"by": ["item.size", "user.plan"], "min": 0.1}
    plans = {"free": (400, 300), "paid": (203, 101), "trial": (300, 150), "staff": (2, 1)}
    growth, *ratios = audited(plans, [GROWTH, crossed, crossed | {"relative_to": "catalogue"}]).verdict.results
    assert growth.checks and not any(check.basis or check.compared for check in growth.checks)
    for ratio in ratios:
        exact = {check.segment for check in ratio.checks if check.basis or check.shares}
        assert exact == {f"{size} × {plan}" for size in ("small", "large") for plan in ("free", "trial")}


def test_a_ratio_to_the_catalogue_needs_one():
    rule = {"metric": "exposure_ratio@1", "by": "item.popularity:q2", "relative_to": "catalogue", "min": 0.5}
    with pytest.raises(InputError, match="Give `items`"):
        audited({"free": (40, 30)}, [rule], items=None)
