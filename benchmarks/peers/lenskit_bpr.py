"""LensKit's torch BPR, at its defaults but for the factors."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from lenskit.data import from_interactions_df
from lenskit.flexmf import FlexMFImplicitScorer
from lenskit.parallel import initialize
from lenskit.training import TrainingOptions

from benchmarks.timing import CLOCKS, answer


def fit(
    user: np.ndarray, item: np.ndarray, shape: np.ndarray, factors: int, threads: int, clock: str
) -> dict[str, Any]:
    initialize(processes=1, threads=threads, backend_threads=threads)
    torch.set_num_threads(threads)
    user_ids, item_ids = map(np.arange, shape)
    data = from_interactions_df(pd.DataFrame({"user_id": user, "item_id": item}), users=user_ids, items=item_ids)
    scorer = FlexMFImplicitScorer(preset="bpr", embedding_size=factors)
    scorer.create_trainer(data, TrainingOptions(device="cpu", rng=0)).train_epoch()  # pays what is paid only once
    trainer = scorer.create_trainer(data, TrainingOptions(device="cpu", rng=0))
    seconds, users, items, start = [], [], [], CLOCKS[clock]()
    for _ in range(scorer.config.epochs):
        trainer.train_epoch()
        seconds.append(CLOCKS[clock]() - start)
        users.append(scorer.model.u_embed.weight.detach().numpy()[scorer.users.numbers(user_ids)])
        items.append(scorer.model.i_embed.weight.detach().numpy()[scorer.items.numbers(item_ids)])
    return {"seconds": seconds, "users": users, "items": items}


if __name__ == "__main__":
    answer(fit)
