"""A model that loses to the baseline is told of `auto`."""

import pytest

from fairrec.config import Config
from fairrec.pipeline.hints import baseline_hint
from fairrec_core.evidence import BASELINE, CANDIDATE, Measure
from tests.core.nights import Night, plain_items


def evidence_of(role, listed):
    users = [f"u{n}" for n in range(40)]
    night = Night(plain_items("ab"), lists=dict.fromkeys(users, listed), truth=dict.fromkeys(users, "a"))
    return night.evidence([Measure("ndcg@10")], role)


@pytest.mark.parametrize(
    ("model", "rule", "own", "baseline", "hints"),
    [
        ("bpr", "ndcg@10", "ba", "ab", 1),
        ("bpr", "ndcg@10", "ab", "ba", 0),
        ("popular", "ndcg@10", "ab", "ab", 0),
        ("auto", "ndcg@10", "ba", "ab", 0),
        ("biased_mf", "rmse", "ba", "ab", 0),
    ],
)
def test_only_a_named_model_that_loses_at_lists_gets_the_hint(model, rule, own, baseline, hints):
    sources = {"impressions": {"path": "logs.csv"}}
    config = Config(name="feed", sources=sources, model=model, gate={"rules": [{"metric": rule, "max": 0.9}]})
    found = baseline_hint(config, evidence_of(CANDIDATE, own) | evidence_of(BASELINE, baseline))
    assert ["`model: auto`" in hint for hint in found] == [True] * hints
