import subprocess
import sys

import pytest

from fairrec import InputError, load_config
from fairrec.config import Config, load_gate
from fairrec.config.presets import preset_names, write_config

CONFIG = """
name: feed
sources:
  impressions: {path: logs/*.csv}
  items: {path: items.csv, attributes: [size]}
model: bpr
gate:
  rules:
    - {metric: ndcg@10, against: champion, max_drop: 0.01}
"""
RULE = "{metric: ndcg@10, against: champion, max_drop: 0.01}"


def load(tmp_path, content):
    path = tmp_path / "fairrec.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


def test_paths_are_relative_to_the_file(tmp_path):
    config = load(tmp_path, CONFIG)
    assert config.warehouse == str(tmp_path / "warehouse")
    assert config.sources.impressions[0].path == str(tmp_path / "logs/*.csv")


@pytest.mark.parametrize(
    "saved", [CONFIG.encode("utf-8-sig"), CONFIG.encode("utf-16"), CONFIG.replace("\n", "\r\n").encode()]
)
def test_a_file_as_an_editor_saves_it_is_the_same_config(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CONFIG)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (CONFIG + "shedule: x", "Did you mean 'schedule'"),
        (CONFIG.replace("ndcg", "ndgc"), r"gate.rules\[1\].*Did you mean 'ndcg@10'"),
        (CONFIG.replace("0.01", ".nan"), "max_drop: found nan.*finite"),
        (CONFIG.replace(f"\n    - {RULE}", " []"), "no blocking rule"),
        (CONFIG.replace(RULE, "{metric: recall@10, by: item.sise, min: 0}"), "Did you mean 'item.size'"),
        (CONFIG.replace("bpr", "{kind: ranker, features: [item.sise]}"), "Did you mean 'item.size'"),
        (CONFIG.replace("bpr", "auto").replace(RULE, "{metric: rmse, max: 1}"), "`auto` gives no rmse"),
        (CONFIG.replace("bpr", "auto\ntraining: {from_champion: true}"), "does nothing under the model `auto`"),
        (CONFIG.replace("bpr", "brp"), "Did you mean 'bpr'"),
        (CONFIG.replace("feed", "../feed"), "name: '../feed' cannot name"),
        (CONFIG + "gate: {mode: observe}", "line 10: the key 'gate' stands twice"),
        (CONFIG + "spark: {<<: {memory: 1g}, master: a, master: b}", "the key 'master' stands twice"),
        (CONFIG + "spark: {conf: {on: a, yes: b}}", "this key means the same as another"),
        (CONFIG + "a: &a [*a]", "100,000 values"),
        (CONFIG.replace("  items", "\titems"), "line 5.*indent with spaces"),
        (
            CONFIG.replace("bpr", "{kind: federated, privacy: {mode: central, epsilon: 8}}\nremedies: [calibration]"),
            "the stated ε would not hold",
        ),
        (CONFIG + "pairs: {sides: {fit: 0.5}}", "add up to 1.1"),
        (CONFIG + "schedule: 2026-02-30", "not one"),
        ((CONFIG + "# café").encode("cp1252"), "Save it as UTF-8"),
        ("", "holds no keys"),
        (CONFIG + "a: " + "[" * 19 + "]" * 19, "unknown key 'a'"),
        (CONFIG + "a: " + "[" * 20 + "]" * 20, "limit of 20 levels"),
        ("a: " + "[" * 5000 + "]" * 5000, "limit of 20 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "100,000 values"),
        ("#" * 1_000_001, "limit for a config"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named(tmp_path, content, says):
    with pytest.raises(InputError, match=f"fairrec.yaml.*{says}"):
        load(tmp_path, content)


@pytest.mark.parametrize(
    "line",
    [
        "warehouse: s3://me:hunter2@lake/x",
        "warehouse: s3://me:hunter2/a+b@lake/x",
        "mlflow: https://me:hunter2@db",
        "airflow: {assets: ['postgres://me:hunter2@db/a/b/c']}",
        "spark: {master: 'k8s://https://me:hunter2@cluster'}",
        "spark: {conf: {spark.jars.repositories: 'https://me:hunter2@repo'}}",
        "warehouse: s3://lake/x?X-Amz-Signature=hunter2",
        "mlflow: {tracking_uri: 'postgresql://me:hunter2@db/mlflow'}",
    ],
)
def test_a_credential_is_refused_and_not_repeated(tmp_path, line):
    with pytest.raises(InputError, match="environment") as refusal:
        load(tmp_path, CONFIG + line)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["abfss://logs@account/x", "https://db:5000/me@team", "k8s://https://db:443/a@b", "http://[::1]:80/a@b"]
)
def test_a_port_or_an_account_in_a_url_is_no_password(tmp_path, url):
    assert load(tmp_path, CONFIG + f"spark: {{jars: '{url}'}}").spark.jars == url


def test_plain_words_and_numbers_keep_their_meaning(tmp_path):
    text = CONFIG.replace("*.csv}", "*.csv, optional: yes, columns: {user_id: n, item_id: 1e3, time:, rating: Y}}")
    config = load(tmp_path, text + "seed: 010\nspark: {conf: {spark.ui.enabled: off}}")
    assert config.sources.impressions[0].columns == {"user_id": "n", "item_id": "1e3", "time": None, "rating": "Y"}
    assert (config.seed, config.spark.conf) == (8, {"spark.ui.enabled": False})


def test_the_gate_can_be_read_alone(tmp_path):
    (tmp_path / "rules.yaml").write_text(f"gate: {{rules: [{RULE}]}}")
    assert load_gate(tmp_path / "rules.yaml") == load(tmp_path, CONFIG).gate


def test_where_a_night_runs_is_no_part_of_its_fingerprint(tmp_path):
    first = load(tmp_path, CONFIG).fingerprint
    assert load(tmp_path, CONFIG + "spark: {memory: 9g}\nwarehouse: s3://lake/x").fingerprint == first
    assert load(tmp_path, CONFIG + "seed: 1").fingerprint != first


@pytest.mark.parametrize("preset", [*preset_names(), None])
def test_a_preset_loads_and_survives_being_stored(tmp_path, preset):
    data = tmp_path / 'my "data" #1'
    data.mkdir()
    config = load_config(write_config(tmp_path / "night", preset, str(data)))
    assert config.sources.impressions[0].path.startswith(str(data))
    assert Config.model_validate_json(config.model_dump_json()).model_dump() == config.model_dump()


def test_a_config_without_a_model_gets_auto_and_holds_out_items_only_for_a_remedy_that_needs_them(tmp_path):
    unnamed = CONFIG.replace("model: bpr", "")
    assert load(tmp_path, unnamed).model.kind == "auto"
    assert load(tmp_path, unnamed).cold_share == 0
    assert load(tmp_path, unnamed + "remedies: [floor]").cold_share == 0.2


def test_init_never_overwrites_a_config(tmp_path):
    load(tmp_path, CONFIG)
    with pytest.raises(InputError, match="exists already"):
        write_config(tmp_path, "coat")
    assert (tmp_path / "fairrec.yaml").read_text() == CONFIG


def test_reading_configs_imports_neither_torch_nor_spark(tmp_path):
    paths = [str(write_config(tmp_path / name, name)) for name in preset_names()]
    code = (
        "import sys, fairrec, fairrec.cli; [fairrec.load_config(p).measures for p in sys.argv[1:]]; print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "pyspark", "great_expectations", "numba"} & set(modules.split())


def test_an_offset_remedy_takes_its_goal_from_a_rule_on_exposure(tmp_path):
    ratio = "{metric: exposure_ratio@5, by: item.size, relative_to: {small: 0.3, large: 0.7}, min: 0.8}"
    config = load(tmp_path, CONFIG.replace(RULE, ratio) + "remedies: [{kind: offset, by: item.size}]")
    assert (config.remedies[0].relative_to, config.remedies[0].k) == ({"small": 0.3, "large": 0.7}, 5)
    assert config.with_changes(seed=config.seed).model_dump() == config.model_dump()
