"""From a setting of the levers to a policy, which goes by ids."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fairrec_core.evaluation import GroundTruth
from fairrec_core.policy import Offsets, Policy
from fairrec_core.remedies.policies import calibration_term, with_groups
from fairrec_core.repair.levers import CALIBRATED_OVER, Kind
from fairrec_core.repair.trials import Trials


def policy_of(trials: Trials, setting: np.ndarray, everyone: GroundTruth) -> Policy:
    """`everyone` gives the histories of all who will be served, which only calibration stores."""
    amounts = trials.amounts(setting)
    if not amounts.any():
        return Policy()
    items = everyone.items
    offsets: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    lifts = np.zeros(len(items))
    calibration = []
    for lever, amount in zip(trials.levers, amounts.tolist(), strict=True):
        if not amount:
            continue
        if lever.direction is None:
            term = calibration_term(CALIBRATED_OVER[lever.kind], 0.5, everyone.users, items, everyone.history)
            calibration.append(replace(term, weight=amount))
        elif lever.by:
            offsets[lever.by][lever.label] = offsets[lever.by].get(lever.label, 0) + amount
        elif lever.kind == Kind.NEW_ITEMS and "cold" in items.attributes:  # so that items which come later get it too
            offsets["cold",]["true"] = offsets["cold",].get("true", 0) + amount
        else:
            lifts += amount * lever.direction
    lifted = np.flatnonzero(lifts)
    by_id = zip(items.ids.ids.take(lifted).to_pylist(), lifts[lifted].tolist(), strict=True)
    policy = Policy(
        scale=trials.reranking.batch.scale,
        offsets=tuple(Offsets(by, values) for by, values in offsets.items()),
        lifts={item: float(f"{lift:.6g}") for item, lift in by_id},
        calibration=tuple(calibration),
    )
    return with_groups(policy, items)
