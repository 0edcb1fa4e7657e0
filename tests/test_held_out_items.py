"""Holding out items is for judging a candidate on new ones. It changes no other model's value."""

import pytest

from fairrec.pipeline import graph
from fairrec.pipeline.runner import open_night, run_step
from fairrec.registry.ledger import Entry, Ledger
from fairrec_core.data import Role
from fairrec_core.evidence import BASELINE, Measure, census, metric_rows
from fairrec_core.models.popular import Popular
from fairrec_core.training import Context
from fairrec_core.tuning.measure import measure
from tests.operations_support import metric_figures

pytestmark = pytest.mark.spark
OF_LISTS = ("ndcg@10", "recall@10", "miscalibration", "popularity_lift", "gini")


def test_holding_out_items_changes_no_other_models_value(copied):
    judged_fit = Entry("demo", copied.promoted.run.day, "override", copied.promoted.models["candidate"])
    Ledger(copied.warehouse, "demo").append(lambda _: judged_fit)  # its release has seen the gate's day
    split = {"cold_share": 0.3, "min_cold_items": 1000}
    night = open_night(copied.config.with_changes(model="popular", remedies=[], split=split), None)
    for step in ("split", "pairs", "dataset", "train", "score", "evaluate"):
        run_step(night, step)
    assert night.output(graph.SPLIT).cold_share == 0.3

    def figures(run, role):
        found = metric_figures(copied.warehouse, run.run_id)
        return {key[1:]: value for key, value in found.items() if key[0] == role and key[1] in OF_LISTS}

    before = copied.promoted.run
    assert figures(night.run, "baseline") == pytest.approx(figures(before, "baseline"))
    assert figures(night.run, "champion") == pytest.approx(figures(before, "candidate"))

    data = night.dataset.training()
    held_out = data.items.has_role(Role.COLD_TEST)
    assert not data.event_counts[1][held_out].any() and not data.items.popularity[held_out].any()
    measures = [Measure("ndcg@10"), Measure("mdg_all")]
    baseline = Popular().fit(night.dataset.past(), Context())
    judged = night.dataset.judged(None)
    evidence = measure(baseline, data, judged, measures, name=BASELINE)
    in_memory = metric_rows(evidence | census(data.items, data.users, held_out, measures), measures)
    in_spark = metric_figures(copied.warehouse, night.run.run_id)
    for row in in_memory:
        assert row.raw == pytest.approx(in_spark[BASELINE, row.metric, None, None, None, "raw"])
    cold_lists = copied.warehouse.rows("recommendations", run_id=night.run.run_id, model=BASELINE, list="cold")
    assert {row["score"] for row in cold_lists} == {0}
    truth = judged.cold_events
    assert night.dataset.past().history[truth.user, truth.item].any()  # and they still count for MDG
    assert in_spark["candidate", "mdg_all", None, None, None, "raw"] > 0
