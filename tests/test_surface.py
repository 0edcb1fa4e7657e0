"""The documented surface is pinned in data/surface.yaml. The code and the docs must both agree with that file."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import fairrec
from fairrec import plugins
from fairrec.cli import COMMANDS, app

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PINNED = yaml.safe_load((ROOT / "tests/data/surface.yaml").read_text())
NAMES = {(module, re.match(r"\w+", entry)[0]) for module, entries in PINNED["python"].items() for entry in entries}


@pytest.fixture(scope="module")
def actual(tmp_path_factory):
    """From another process, as importing Airflow changes the logging and makes a home folder."""
    folder = tmp_path_factory.mktemp("surface")
    environment = os.environ | {"AIRFLOW_HOME": str(folder)}
    subprocess.run([sys.executable, "-m", "tests.surface", folder / "out.yaml"], cwd=ROOT, env=environment, check=True)
    return yaml.safe_load((folder / "out.yaml").read_text())


def rows_under(heading):
    """The cells of the first table after this heading of api.md."""
    table = re.search(rf"## {heading}\n.*?\|---\|\n(.*?)\n\n", (DOCS / "api.md").read_text(), re.DOTALL)[1]
    return [[cell.strip() for cell in row.split("|")[1:]] for row in table.splitlines()]


def quoted(text):
    return re.findall(r"`([\w.]+)", text)


@pytest.mark.parametrize("part", PINNED)
def test_the_code_has_the_pinned_surface(actual, part):
    assert actual[part] == PINNED[part]


@pytest.mark.parametrize("module", [fairrec, plugins])
def test_a_module_exports_the_pinned_names_and_no_others(module):
    assert set(module.__all__) == {name for home, name in NAMES if home == module.__name__}


def test_the_api_page_lists_the_pinned_names_and_no_others():
    assert {(quoted(row[0])[0], name) for row in rows_under("Python") for name in quoted(row[1])} == NAMES


def test_the_other_pages_teach_only_pinned_names():
    taught = set()
    for page in (ROOT / "README.md", *DOCS.rglob("*.md"), *DOCS.rglob("*.py"), *ROOT.glob("dags/*.py")):
        text = page.read_text()
        for module, names in re.findall(r"^ *from (fairrec\S*) import (.+)", text, re.MULTILINE):
            taught |= {(module, name) for name in names.split(", ")}
        taught |= {("fairrec", name) for name in re.findall(r"\bfairrec\.(\w+)[.\w]*\(", text)}
    assert len(taught) > 15
    assert taught <= NAMES


def test_the_docs_name_each_table_and_its_columns():
    named = set(quoted((DOCS / "warehouse.md").read_text() + (DOCS / "logs.md").read_text()))
    for table, columns in PINNED["tables"].items():
        own = [] if table in ("evidence", "metrics") else columns  # these two rows refer to others for theirs
        assert named >= {table, *own}


def test_help_and_the_api_page_group_the_commands_alike():
    groups = [(task, [command.__name__ for command in commands]) for task, commands in COMMANDS.items()]
    assert [(row[0], quoted(row[1])) for row in rows_under("Commands")] == groups
    shown = CliRunner().invoke(app, ["--help"], env={"COLUMNS": "200"}).stdout
    assert sorted(COMMANDS, key=shown.index) == list(COMMANDS)
    assert groups[0][0] == "Start here"
