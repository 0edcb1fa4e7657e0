"""The packages as a stranger gets them: built, installed outside the checkout, and run from there."""

import sys

import pytest
import yaml

from tests.light_support import check_the_refusals, check_the_work
from tests.platforms.environments import ROOT, Environment, uv
from tests.tutorial_support import follow_the_tutorial

pytestmark = pytest.mark.system
OF_THE_TESTS = ("PYTHONDONTWRITEBYTECODE", "JAVA_TOOL_OPTIONS", "PYSPARK_SUBMIT_ARGS")


def installed(project, folder):
    uv("build", "--out-dir", folder / "dist", project)  # the wheel is built from the sdist
    uv("venv", "--python", sys.executable, folder / "clean")
    (wheel,) = folder.glob("dist/*.whl")
    uv("pip", "install", "--python", folder / "clean", "-c", ROOT / "infra" / "constraints.txt", wheel)
    return Environment(folder / "clean", from_checkout=False)


def bounds_in(path):
    return [(rule["metric"], rule["min"]) for rule in yaml.safe_load(path.read_text())["gate"]["rules"]]


@pytest.fixture(autouse=True)
def defaults(monkeypatch):
    for name in OF_THE_TESTS:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    return installed(ROOT / "packages" / "lite", tmp_path_factory.mktemp("light"))


def test_the_wheel_alone_runs_the_demo(tmp_path):
    full = installed(ROOT, tmp_path)

    def fairrec(*arguments):
        return full.run("fairrec", *arguments, cwd=tmp_path).stdout

    full.run("python", "-c", "from fairrec import load_config", cwd=tmp_path)  # needs the stub
    shown = fairrec("demo")
    assert 0 <= shown.index("FAIL: demo") < shown.index("PASS: demo")
    assert "Champion: " in fairrec("status", "-c", "fairrec-demo/fairrec.yaml")
    assert "<svg" in (tmp_path / "fairrec-demo/warehouse/reports/demo/latest.html").read_text()
    fairrec("init", "coat", "--preset", "coat")
    assert "train.ascii" in (tmp_path / "coat" / "fairrec.yaml").read_text()


def test_the_light_wheel_works_on_files_and_says_what_the_rest_needs(light, tmp_path):
    check_the_work(light, tmp_path)
    (tmp_path / "refused").mkdir()
    check_the_refusals(light, tmp_path / "refused")


def test_the_tutorial_works_as_written(tmp_path):
    folder = follow_the_tutorial(tmp_path / "clone")
    assert {path.parent.name for path in folder.glob("*/decision.json")} == {"blocked", "repaired", "live"}
    suggested, kept = (bounds_in(folder / name) for name in ("suggested.yaml", "rules.yaml"))
    assert [bound in suggested for bound in kept] == [True, True, True, False]
