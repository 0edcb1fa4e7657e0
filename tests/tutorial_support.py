"""Follows docs/tutorial.md as a reader does: saves its files, runs its commands, and compares their output."""

import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from tests.platforms.environments import ROOT, Environment

PAGE = ROOT / "docs" / "tutorial.md"
INSTALL, *BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE)
DECIMAL = re.compile(r"(-?\d+\.\d+)")
FAIL = 3


def unwrapped(text):
    return " ".join(text.replace("│", " ").split())


def is_printed(excerpt, output):
    """A figure may be off by five in its last digit, as another processor rounds the model's scores otherwise."""
    parts = DECIMAL.split(unwrapped(excerpt))
    return any(
        all(
            abs(float(shown) - float(printed)) <= 5 * 10 ** -len(shown.partition(".")[2])
            for shown, printed in zip(parts[1::2], match.groups(), strict=True)
        )
        for match in re.finditer(DECIMAL.pattern.join(map(re.escape, parts[::2])), unwrapped(output))
    )


def install(clone):
    """Runs the first block in a copy of the project. Gives the environment and the folder that it ends in."""
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    own = Environment(Path(sys.prefix), from_checkout=False)
    variables = own.variables(PIP_CONSTRAINT=ROOT / "infra" / "constraints.txt")  # no new release can break the test
    done = bash(f'{INSTALL[1]}echo "$VIRTUAL_ENV"; pwd', clone, variables)
    assert done.returncode == 0, done.stdout + done.stderr
    environment, folder = map(Path, done.stdout.splitlines()[-2:])
    return Environment(environment, from_checkout=False), folder


def bash(text, folder, variables):
    command = [shutil.which("bash"), "-ec", text]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)


def follow_the_tutorial(clone):
    """Gives the folder of the reader's files."""
    light, folder = install(clone)
    variables = light.variables(PATH=light.folder / "bin", OMP_NUM_THREADS=1)
    for (language, text), (next_language, next_text) in pairwise([*BLOCKS, ("", "")]):
        assert language == "sh" or next_language != "text", f"no command gives {next_text}"
        if language == "sh":
            done = bash(text, folder, variables)
            printed = done.stdout + done.stderr
            shown = next_text if next_language == "text" else ""
            assert done.returncode == (FAIL if "FAIL: " in shown else 0), text + printed
            for excerpt in shown.split("\n\n"):
                assert is_printed(excerpt, printed), f"{text}does not print\n{excerpt}\nbut\n{printed}"
        elif language != "text":
            (folder / re.match(r"# (\S+)\n", text)[1]).write_text(text)
    return folder
