"""The package as a stranger gets it: built, installed outside the checkout, and run from there."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.system
ROOT = Path(__file__).parents[1]
UV = str(Path(sys.executable).with_name("uv"))
OURS = ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE", "JAVA_TOOL_OPTIONS", "PYSPARK_SUBMIT_ARGS")


def test_the_wheel_alone_runs_the_demo(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name not in OURS}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(UV, "build", "--native-tls", "--wheel", "--out-dir", "dist", ROOT)
    run(UV, "venv", "-p", sys.executable, "clean")
    pins = ROOT / "infra" / "constraints.txt"
    (wheel,) = tmp_path.glob("dist/*.whl")
    run(UV, "pip", "install", "--native-tls", "-p", "clean", "-c", pins, wheel)
    fairrec = tmp_path / "clean" / "bin" / "fairrec"

    run(tmp_path / "clean" / "bin" / "python", "-c", "from fairrec import load_config")  # needs the stub
    shown = run(fairrec, "demo")
    assert 0 <= shown.index("FAIL: demo") < shown.index("PASS: demo")
    assert "Champion: " in run(fairrec, "status", "-c", "fairrec-demo/fairrec.yaml")
    assert "<svg" in (tmp_path / "fairrec-demo/warehouse/reports/demo/latest.html").read_text()
    run(fairrec, "init", "coat", "--preset", "coat")
    assert "train.ascii" in (tmp_path / "coat" / "fairrec.yaml").read_text()
