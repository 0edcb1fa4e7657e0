import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from fairrec.cli import app

FILES = ["--recommendations", "lists.csv", "--truth", "truth.csv", "--users", "users.csv", "--by", "user.plan"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Three of each four users get what they click. Three users have a plan of their own, and two of them do."""
    monkeypatch.chdir(tmp_path)
    plans = ["rare"] * 3 + ["paid"] * 37 + ["[bold]free\x1b[2J"] * 160
    contents = {
        "lists.csv": ["user_id,item_id,rank", *(f"{n},{'b' if n % 4 == 1 else 'a'},1" for n in range(200))],
        "truth.csv": ["user_id,item_id", *(f"{n},a" for n in range(200))],
        "users.csv": ["user_id,plan", *(f"{n},{plan}" for n, plan in enumerate(plans))],
    }
    for name, lines in contents.items():
        (tmp_path / name).write_text("\n".join(lines))
    for bound in (0.5, 0.75, 0.9):
        (tmp_path / f"{bound}.yaml").write_text(f"gate: {{rules: [{{metric: recall@10, min: {bound}}}]}}")


def run(*arguments):
    return CliRunner().invoke(app, arguments)


@pytest.mark.parametrize(("bound", "verdict", "code"), [(0.5, "pass", 0), (0.9, "fail", 3), (0.75, "inconclusive", 4)])
def test_stdout_holds_only_the_contracts_json(bound, verdict, code):
    result = run("audit", *FILES, "-c", f"{bound}.yaml", "--json")
    printed = json.loads(result.stdout)
    assert (result.exit_code, list(printed), printed["verdict"]) == (
        code,
        ["verdict", "rules", "metrics", "joins"],
        verdict,
    )
    assert (printed["rules"][0]["value"], printed["rules"][0]["bound"]) == (0.75, bound)
    assert " ".join(printed["metrics"][0]) == "metric attribute segment level value raw low high n users"


def test_without_rules_the_terminal_shows_the_metrics_as_plain_text():
    result = run("audit", *FILES)
    assert result.exit_code == 0
    assert "NO VERDICT" in result.stdout and "0.750" in result.stdout
    assert "[bold]free" in result.stdout and "\x1b[2J" not in result.stdout
    assert "0.667" not in result.stdout and "rare" not in result.stdout  # of the three users


def test_verify_needs_only_the_folder(tmp_path):
    audited = run("audit", *FILES, "-c", "0.9.yaml", "--json", "--out", "kept")
    again = run("audit", *FILES, "--out", "kept")
    assert again.exit_code != 0 and "nothing is ever overwritten" in f"{again.exception} {again.output}"
    for path in tmp_path.glob("*.*"):
        path.unlink()
    verified = run("verify", "kept", "--json")
    assert (verified.exit_code, json.loads(verified.stdout)) == (3, json.loads(audited.stdout))


def test_a_files_own_names_and_dialect_can_be_given(tmp_path):
    (tmp_path / "rated.csv").write_bytes("Kunde;item_id;rating;prediction\nü;a;4;3,5\n".encode("cp1252"))
    dialect = ["--column", "user_id=Kunde", "--read", "encoding=cp1252", "--read", "decimal=,"]
    result = run("audit", "--predictions", "rated.csv", *dialect, "--json")
    assert [(row["metric"], row["value"]) for row in json.loads(result.stdout)["metrics"]] == [("rmse", 0.5)]


def test_it_runs_without_java_spark_or_torch(tmp_path):
    script = (
        "import atexit, sys; from fairrec.cli import main\n"
        "atexit.register(lambda: print('loaded:', {'pyspark', 'py4j', 'torch'} & set(sys.modules)))\n"
        "main()"
    )
    command = [sys.executable, "-c", script, "audit", *FILES, "-c", "0.9.yaml", "--out", "kept"]
    result = subprocess.run(command, env={"PATH": "", "OPENBLAS_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert result.returncode == 3, result.stderr
    assert result.stdout.endswith("loaded: set()\n")
    assert (tmp_path / "kept" / "report.html").is_file()
