"""Coat, cut in memory. A rating of 4 or 5 is a click, and each user's random coats are one request."""

import numpy as np
import pyarrow as pa

from benchmarks.harness import research_data
from fairrec_core.data import Catalogue, Events, Pairs, Users
from fairrec_core.simulator import SimulatedNight
from fairrec_core.simulator.night import FIT, GATE, TUNE
from fairrec_core.training import HeldOut, TrainingData

SIDE_SHARES = (0.3, 0.2, 0.5)
FEATURES = ("item.gender", "item.jackettype", "item.color", "item.onfrontpage", "user.gender", "user.age")


def coat_night(seed: int) -> SimulatedNight:
    """Self-selected ratings train the model. Each user's random ratings go to one side, with one engagement level."""
    folder = research_data("coat")
    rng = np.random.default_rng(seed)
    chosen, random = (np.loadtxt(folder / name, np.float32) for name in ("train.ascii", "test.ascii"))
    side = rng.choice(len(SIDE_SHARES), len(random), p=SIDE_SHARES)
    fit, tune, gate = (random * (side == one)[:, None] for one in (FIT, TUNE, GATE))
    events = _events(np.where(random > 0, fit, chosen))
    users = Users(_attributes("user"))
    items = Catalogue(_attributes("item"))
    data = TrainingData.in_memory(users, items, events[rng.permutation(len(events))], _pairs(fit))
    return SimulatedNight(data, HeldOut(_events(tune), _pairs(tune)), HeldOut(_events(gate), _pairs(gate)), [])


def _events(ratings: np.ndarray) -> Events:
    user, item = np.nonzero(ratings)
    rating = ratings[user, item]
    return Events(user, item, rating >= 4, rating, rating)


def _pairs(ratings: np.ndarray) -> Pairs:
    user, clicked, other = np.nonzero((ratings >= 4)[:, :, None] & ((ratings > 0) & (ratings < 4))[:, None, :])
    return Pairs(user, clicked, other, np.ones(len(user), np.int32))


def _attributes(side: str) -> pa.Table:
    folder = research_data("coat") / "user_item_features"
    one_hot = np.loadtxt(folder / f"{side}_features.ascii")
    lines = (folder / f"{side}_features_map.txt").read_text().splitlines()
    names, values = np.array([line.split(":") for line in lines]).T
    columns = {name: values[names == name][one_hot[:, names == name].argmax(axis=1)] for name in np.unique(names)}
    return pa.table({f"{side}_id": np.arange(len(one_hot)).astype(str), **columns})
