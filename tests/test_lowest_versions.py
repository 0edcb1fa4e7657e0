"""The oldest releases that pyproject.toml allows of the libraries that read text."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.system
ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
PACKAGES = ("duckdb>", "fsspec>", "universal-pathlib>")


def test_the_readers_pass_their_tests_on_them(tmp_path):
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [requirement for requirement in allowed if requirement.startswith(PACKAGES)]
    assert len(wanted) == len(PACKAGES)
    install = [UV, "pip", "install", "--native-tls", "--resolution=lowest-direct", "-p", sys.executable]
    subprocess.check_call([*install, "--target", tmp_path, *wanted])
    first = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    tests = [sys.executable, "-m", "pytest", "-q", "tests/test_readers.py", "-k", "not lets_the_process_end"]
    done = subprocess.run(tests, cwd=ROOT, env=os.environ | first, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
