"""What `monitor` found, as the command line words it and stores it for Airflow."""

from datetime import timedelta

import pytest

from fairrec.cli.wording import monitoring_result
from fairrec.operations.monitor import Monitoring
from fairrec.registry.artifacts import Artifact
from fairrec.registry.models import Manifest, save_files
from fairrec.warehouse import Warehouse
from fairrec_core.gate import Verdict
from tests.operations_support import ORIGIN


@pytest.mark.parametrize(
    ("max_age_days", "status", "exit_code", "says"),
    [(None, "done", 0, "raises no alert"), (2, "done", 0, "raises no alert"), (1, "blocked", 3, "is 2 days before")],
)
def test_an_external_champion_is_judged_by_its_age_alone(tmp_path, max_age_days, status, exit_code, says):
    manifest = Manifest(origin=ORIGIN, artifact=Artifact(uri="models:/ranker/1", digest="0" * 64))
    champion = save_files(Warehouse(tmp_path), manifest, {})
    found = Monitoring(champion, ORIGIN.seen.through + timedelta(2), max_age_days, Verdict(None))
    result = monitoring_result("feed", found)
    assert (result.status, result.facts.exit_code, result.facts.run_id) == (status, exit_code, None)
    assert says in result.notes[0] and result.notes[1].startswith("Only its files and its age")


def test_no_champion_is_no_alert():
    result = monitoring_result("feed", None)
    assert (result.status, result.facts.exit_code, result.notes) == ("done", 0, ["feed has no champion to measure."])
