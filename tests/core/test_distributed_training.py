"""Run as a script, this file is one of the two processes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import distributed

from fairrec_core.models.bpr import Bpr
from fairrec_core.models.ranker import Ranker
from fairrec_core.remedies.pairwise import Pairwise
from fairrec_core.simulator import Simulation
from fairrec_core.training import Context
from fairrec_core.tuning.recipe import Recipe

RANKER = Ranker(factors=8, epochs=2, features=["item.creator_size", "item.categories"])
RECIPES = [
    Recipe(model=RANKER),
    Recipe(model=RANKER, remedies=[Pairwise(by="item.creator_size")]),
    Recipe(model=Bpr(factors=8, epochs=2)),
]


def leads():
    """For each recipe, the clicked item's lead in fresh pairs."""
    world = Simulation(users=300, items=100).world()
    night = world.night()
    pairs = world.truth(night, looks=1, requests=30_000).pairs
    scorers = [recipe.train(night.data, [0.03] * len(recipe.remedies), Context()).scorer for recipe in RECIPES]
    return np.array(
        [s.score_pairs(pairs.user, pairs.clicked) - s.score_pairs(pairs.user, pairs.other) for s in scorers]
    )


@pytest.mark.system
def test_two_processes_end_with_one_model_as_accurate_as_that_of_one_process(tmp_path):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    processes = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path], env=environment) for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second, alone = np.load(tmp_path / "0.npy"), np.load(tmp_path / "1.npy"), leads()
    assert np.array_equal(first, second)
    assert first[0] == pytest.approx(alone[0], abs=0.02)  # the plain ranker draws nothing, so it takes the same steps
    assert (first > 0).mean(axis=1) == pytest.approx((alone > 0).mean(axis=1), abs=0.01)
    assert (first > 0).mean(axis=1).min() > 0.6


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    distributed.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)
    np.save(folder / f"{rank}.npy", leads())
    distributed.destroy_process_group()
