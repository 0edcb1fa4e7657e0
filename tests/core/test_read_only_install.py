import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fairrec_core
from fairrec_core.scoring import avx2

SCRIPT = """
import numpy as np
from fairrec_core.scoring import VectorScorer, screening

items = np.zeros((5000, 16))
items[:, 0] = np.arange(5000)
scorer = VectorScorer.of(np.ones((200_000, 16), np.float32), items)
print(scorer.top_k(np.arange(512), np.arange(5000), 2).items[0], len(screening._screen.signatures), screening.__file__)
"""


@pytest.mark.skipif(not avx2.available(), reason="only the AVX2 kernel is compiled")
def test_a_large_model_ranks_where_numba_has_nowhere_to_write(tmp_path):
    package = tmp_path / "fairrec_core"
    shutil.copytree(Path(fairrec_core.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    in_the_way = package / "scoring" / "__pycache__"  # a file stops root too, which permissions would not
    in_the_way.touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_CACHE", "XDG_"))}
    environment |= {"HOME": str(in_the_way / "nobody"), "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.startswith(f"[4999 4998] 1 {package}"), done.stderr
