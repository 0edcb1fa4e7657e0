"""BPR on MovieLens 1M, beside LensKit's and implicit's: the time to reach the ndcg@10 at which the peer ends.

Each peer runs at its defaults, with our number of factors. It is part of the benchmark `speed`.
"""

from functools import cache

import torch

from benchmarks.calibration import splits
from benchmarks.harness import Results, peer_python
from benchmarks.timing import CLOCKS, best_time, run_peer
from fairrec_core.evidence import CANDIDATE, Measure, read
from fairrec_core.metrics import metric_named
from fairrec_core.models.bpr import Bpr
from fairrec_core.scoring import Model, VectorScorer
from fairrec_core.training import HeldOut
from fairrec_core.tuning.measure import measure

NDCG = "ndcg@10"
SPEED_UPS = {"lenskit": 3, "implicit": 1 / 1.5}


def run(results: Results) -> None:
    """With one thread it counts CPU time, which a busy machine disturbs less."""
    split = splits(seed=0)[1]
    threads = torch.get_num_threads()
    default = Bpr()
    data = split.data
    clock = "cpu" if threads == 1 else "wall"

    def ndcg(model: Model) -> float:
        evidence = measure(model, data, HeldOut(split.held_out), [Measure(NDCG)])
        return read(evidence, CANDIDATE, metric_named(NDCG)).raw

    @cache
    def ours(epochs: int) -> tuple[float, float]:
        # A fit of its own for each length, because the learning rate falls towards the end.
        repeats = 2 if epochs == 1 else 1  # the very first fit also pays for imports
        seconds, model = best_time(lambda: Bpr(epochs=epochs).fit(data, split.context), CLOCKS[clock], repeats)
        return seconds, ndcg(model)

    events = data.shards[0]()
    given = {"user": events.user, "item": events.item, "shape": data.history.shape, "factors": default.factors}
    for name, speed_up in SPEED_UPS.items():
        peer = run_peer(peer_python(name, name), f"{name}_bpr", given | {"threads": threads, "clock": clock})
        models = [
            Model(VectorScorer.of(users, items), data.users.ids, data.items.ids)
            for users, items in zip(peer["users"], peer["items"], strict=True)
        ]
        final = ndcg(models[-1])
        whole_run = peer["seconds"][-1]
        first = next(seconds for seconds, model in zip(peer["seconds"], models, strict=True) if ndcg(model) >= final)
        epochs = next((n for n in range(1, default.epochs) if ours(n)[1] >= final), default.epochs)
        seconds, reached = ours(epochs)
        results.report(f"BPR, {name}: seconds for its whole run", whole_run)
        results.report("  seconds until it first had its final ndcg@10", first)
        results.report(f"  ours, seconds with epochs: {epochs}", seconds)
        results.check("  ours, ndcg@10 beside its final one", reached, ">=", final)
        results.check(f"BPR: times faster than {name}'s whole run", whole_run / seconds, ">=", speed_up)
        results.check(f"BPR: times faster than {name} stopped there", first / seconds, ">=", speed_up)
    results.report("BPR at our defaults: seconds", ours(default.epochs)[0])
    results.report("BPR at our defaults: ndcg@10", ours(default.epochs)[1])
