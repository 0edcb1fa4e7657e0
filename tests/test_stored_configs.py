"""The config that a run stores: it holds no secret, and later releases open it and know it again."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from pydantic import Field, SecretStr

from fairrec import Handover, InputError, load_config
from fairrec.config import Config
from fairrec.config.night import Split
from fairrec.config.stored import NOT_STORED
from fairrec.operations.retention import plan_retention
from fairrec.pipeline.context import RunContext
from fairrec.pipeline.external.changed_files import require_same_input
from fairrec.pipeline.steps.plan import plan
from fairrec.spark.conf import spark_conf
from fairrec.warehouse import Warehouse
from fairrec.warehouse.runs import Run
from fairrec.warehouse.scrubbing import scrub_stored_configs
from fairrec_core.models import MODELS
from fairrec_core.models.popular import Popular
from fairrec_core.settings import Settings
from tests.operations_support import fairrec

SECRET = "hunter2"
CONF = {
    "spark.executorEnv.DD_API_KEY": SECRET,
    "spark.executorEnv.DB_PASSWD": SECRET,
    "spark.hadoop.fs.azure.sas.logs.lake.blob.core.windows.net": f"sv=1&sig={SECRET}",
    "spark.hadoop.fs.s3a.secret.key": SECRET,
}
NOT_THIS_USER = {
    "type": "expect_column_values_to_not_be_in_set",
    "kwargs": {"column": "user_id", "value_set": [SECRET]},
}
PRIVATE = {
    "spark": {"master": f"k8s://https://{SECRET}@cluster", "conf": CONF},
    "mlflow": {"tracking_uri": f"nowhere://db?sig={SECRET}", "registry_uri": f"nowhere://{SECRET}@db"},
    "airflow": {"assets": [f"https://lake/logs?sig={SECRET}"]},
    "quality": {"expectations": [NOT_THIS_USER]},
}


class Released:
    """The first release's warehouse. Its one run is finished, and its model is the champion."""

    def __init__(self, folder):
        with tarfile.open(Path(__file__).parent / "warehouses" / "v1.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        self.path = folder / "fairrec.yaml"
        self.warehouse = Warehouse(folder / "warehouse")
        (self.run,) = Run.find(self.warehouse)

    def edit(self, **sections):
        self.path.write_text(yaml.safe_dump(yaml.safe_load(self.path.read_text()) | sections))

    def plan(self, schema=None, **sections):
        if schema is None:
            self.edit(**sections)
            return plan(load_config(self.path), self.warehouse)
        stated = load_config(self.path).model_dump(exclude_unset=True)
        with pytest.MonkeyPatch.context() as release:
            release.setattr("fairrec.warehouse.runs.Config", schema)
            return plan(schema.model_validate(stated | sections), self.warehouse)

    def store(self, run=None, **sections):
        """As if the release that planned the run had been given these."""
        run = run or self.run
        run = replace(run, config_json=json.dumps(run.stored_config | sections))
        run.save(self.warehouse)
        return run

    def files_with(self, text):
        def content(path):
            return str(pq.ParquetFile(path).read().to_pylist()) if path.suffix == ".parquet" else path.read_text()

        return [path for path in (self.warehouse.path / "runs").rglob("*") if path.is_file() and text in content(path)]


@pytest.fixture
def released(tmp_path):
    return Released(tmp_path)


class LaterSplit(Split):
    embargo_days: int = 0


class Later(Settings):
    size: int = 1


class LaterConfig(Config):
    split: LaterSplit = LaterSplit()
    later: Later = Later()


class NewDefault(Config):
    seed: int = 7


class Hosted(Popular):
    kind: str = "hosted"
    token: SecretStr
    options: dict[str, int] = Field(default_factory=dict)


@pytest.fixture
def plug_in(monkeypatch):
    monkeypatch.setitem(MODELS.targets, "hosted", f"{__name__}:Hosted")


@pytest.mark.parametrize("sections", [{}, {"split": {"embargo_days": 0}}, {"later": {"size": 2}}, {"seed": 0}])
def test_a_release_with_new_keys_finds_the_finished_night(released, sections):
    assert released.plan() == released.plan(LaterConfig, **sections) == released.run
    assert released.warehouse.version("runs") == 0


@pytest.mark.parametrize(
    "sections",
    [
        {"split": {"embargo_days": 1}},
        {"seed": 1},
        {"model": {"kind": "ranker", "new_items": "content", "factors": 4}},  # `epochs` goes back to its default
        {"remedies": []},
    ],
)
def test_a_deciding_change_is_a_new_run(released, sections):
    run = released.plan(LaterConfig, **sections)
    assert run.inputs_id != released.run.inputs_id
    assert released.plan(LaterConfig, **sections) == run


def test_a_release_with_another_default_finds_the_night(released):
    run = released.plan(remedies=[])
    assert released.plan(NewDefault) == run
    assert released.plan(NewDefault, seed=7) != run


def test_another_champion_gives_a_new_run_with_the_same_handover(released):
    unpromoted = replace(released.run, run_id="older", inputs_id="older")
    released.store(unpromoted, seed=1)
    run = released.plan(LaterConfig, seed=1)
    assert (run.run_id != "older", run.champion_entry) == (True, 1)
    assert Handover.of(released.warehouse, run).folder == Handover.of(released.warehouse, unpromoted).folder


@pytest.mark.parametrize(
    "sections",
    [
        {"model": {"kind": "uninstalled", "depth": 3}},
        {"model": {"kind": "federated", "privacy": {"mode": "central", "epsilon": 1, "delta": 2}}},
        {"gate": {"mode": "enforce", "rules": [{"metric": "uninstalled@10", "by": ["item.x"], "min": 0.5}]}},
        {"retention": {"runs_days": 30, "dropped_since": True}},
    ],
)
def test_a_stored_config_that_is_refused_today_trips_nothing(released, sections):
    old = released.store(**sections)
    with pytest.raises(InputError, match=rf"(?s)config of run {old.run_id}.*start the night again"):
        _ = old.config
    new = released.plan(seed=1)
    assert old.repeats(old) and not old.repeats(new) and not new.repeats(old)
    runs = json.loads(fairrec(released.path, "history", "--json"))["runs"]
    assert [(run["run_id"], run["state"]) for run in runs] == [(old.run_id, "overridden"), (new.run_id, "unfinished")]
    assert new.champion_id in fairrec(released.path, "status", exit_code=3)
    found = plan_retention(load_config(released.path).with_changes(name="another"))
    assert (old.retention.runs_days, [*found.kept, *found.expired]) == (30, [old])


def test_a_refused_setting_that_decides_nothing_keeps_a_finished_run_and_ends_an_unfinished_one(released):
    finished = released.store(monitor={"dropped_since": 1})
    assert released.plan() == finished
    unfinished = released.store(released.plan(seed=1), monitor={"dropped_since": 1})
    again = released.plan()
    assert (again.inputs_id, again.config.seed) == (unfinished.inputs_id, 1)
    assert released.plan() == again != unfinished


def test_the_stored_rules_keep_their_digest(released):
    assert released.run.gate.digest == load_config(released.path).gate.digest


def test_no_secret_is_stored_and_a_step_gets_them_from_the_file(released):
    run = Run.load(released.warehouse, released.plan(seed=1, **PRIVATE).run_id)
    config = load_config(released.path)
    assert not released.files_with(SECRET)
    assert (run.config.spark, run.mlflow) == (config.spark, config.mlflow)


def test_without_the_file_a_step_starts_no_spark_that_lacks_its_settings(released):
    run = released.plan(seed=1, spark={"conf": CONF})
    released.path.unlink()
    assert run.config.spark.conf == dict.fromkeys(CONF, NOT_STORED)  # enough under spark-submit
    with pytest.raises(InputError, match="-c FILE"):
        spark_conf(run.config.spark)


def test_a_plug_ins_secret_setting_comes_from_the_file(released, plug_in):
    model = {"kind": "hosted", "token": SECRET, "options": {"a": 1}}
    run = released.plan(model=model, remedies=[])
    assert not released.files_with(SECRET)
    assert released.plan(model=model | {"token": "rotated"}).config.model.token.get_secret_value() == "rotated"
    assert released.plan(model=model | {"options": {}}) != run
    with pytest.raises(InputError, match="has a secret setting"):
        require_same_input(RunContext(released.warehouse, Run.load(released.warehouse, run.run_id)))


def test_scrubbing_clears_the_rows_the_old_files_and_the_log(released):
    warehouse = released.warehouse
    assert (scrub_stored_configs(warehouse), warehouse.version("runs")) == (0, 0)
    private = {name: (released.run.section(name) or {}) | section for name, section in PRIVATE.items()}
    released.store(**private)
    released.store(replace(released.run, run_id="second"), **private)
    warehouse.table("runs").optimize.compact()
    warehouse.table("runs").create_checkpoint()
    before = {path: path.read_bytes() for path in released.files_with(SECRET)}
    assert len(before) == 3

    assert scrub_stored_configs(warehouse) == 2
    assert not released.files_with(SECRET)
    assert replace(released.plan(), config_json="") == replace(released.run, config_json="")

    version = warehouse.version("runs")
    for path, content in before.items():  # as after a crash between the commit and the removal
        path.write_bytes(content)
    assert (scrub_stored_configs(warehouse), warehouse.version("runs")) == (0, version)
    assert not released.files_with(SECRET)
