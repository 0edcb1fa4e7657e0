"""Trains, gates and deploys the ranker. On call: a failed `gate` is a blocked model, and the old one stays live."""

import json
from pathlib import Path

from airflow.sdk import DAG, Param, task

from fairrec.airflow import FairnessGate, champion_asset, champion_dag

HERE = Path(__file__).parent
CONFIG = HERE / "fairrec.yaml"


@task
def train_ranker(plan, params):
    import ranker

    ranker.train(plan["handover"], HERE / "models", params["strength"])


@task
def score_rankers(plan):
    import ranker

    ranker.score(plan["handover"])


@task
def deploy(champion):
    """Stands in for a real deployment."""
    (HERE / "live.json").write_text(json.dumps({key: champion[key] for key in ("uri", "digest", "policy", "action")}))


@task
def latest_entry(triggering_asset_events):
    entries = [event.extra for events in triggering_asset_events.values() for event in events]
    return max(entries, key=lambda entry: entry["entry"])


PARAMS = {"day": Param(None, type=["null", "string"]), "strength": Param(0.0, type="number", minimum=0)}

with DAG("home_feed", params=PARAMS, max_active_runs=1, doc_md=__doc__):
    with FairnessGate(CONFIG) as gate:
        gate.before("train", train_ranker(gate.plan), score_rankers(gate.plan))
    gate >> deploy(gate.champion)

# These two bring every other change of champion to the servers, such as a rollback from the command line.
announcer = champion_dag(CONFIG)
with DAG("home_feed_deploy", schedule=champion_asset("home_feed"), max_active_runs=1, is_paused_upon_creation=False):
    deploy(latest_entry())
