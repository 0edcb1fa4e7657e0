"""The team's ranker: a network over a user and an item together, so it has no vectors to export."""

import hashlib
import json
from pathlib import Path

import pandas as pd
import safetensors.torch
import torch
from torch import nn

import fairrec

FACTORS = 8
HIDDEN = 16
EPOCHS = 4
BATCH = 1024


class Ranker(nn.Module):
    def __init__(self, users, items):
        super().__init__()
        self.users = pd.Index(users)
        self.items = pd.Index(items)
        # Row 0 stays zero, and is for whoever is unknown.
        self.user_rows = nn.Embedding(len(users) + 1, FACTORS, padding_idx=0)
        self.item_rows = nn.Embedding(len(items) + 1, FACTORS, padding_idx=0)
        for rows in (self.user_rows, self.item_rows):
            rows.weight.data *= 0.05
        self.layers = nn.Sequential(nn.Linear(2 * FACTORS + 1, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def inputs(self, user_ids, item_ids, catalogue):
        users = torch.tensor(self.users.get_indexer(user_ids) + 1)
        items = torch.tensor(self.items.get_indexer(item_ids) + 1)
        return users, items, torch.tensor(catalogue.creator_size.eq("small")[item_ids].to_numpy()).float()

    def forward(self, users, items, small, *, freeze_rows=False):
        rows = torch.cat([self.user_rows(users) * self.item_rows(items), self.item_rows(items)], dim=1)
        return self.layers(torch.column_stack([rows.detach() if freeze_rows else rows, small])).squeeze(1)

    def save(self, folder):
        """Under a name that no other model can have, so that none is ever overwritten."""
        ids = json.dumps([list(self.users), list(self.items)])
        content = safetensors.torch.save(self.state_dict(), {"ids": ids})
        folder.mkdir(exist_ok=True)
        path = folder / f"{hashlib.sha256(content).hexdigest()[:12]}.safetensors"
        path.write_bytes(content)
        return path

    @classmethod
    def load(cls, path):
        with safetensors.safe_open(path, "pt") as file:
            ranker = cls(*json.loads(file.metadata()["ids"]))
        ranker.load_state_dict(safetensors.torch.load_file(path))
        return ranker


def unfairness(ranker, request, catalogue):
    """A function that gives fairrec's pairwise regulariser for the ranker as it then is."""
    pairs = fairrec.load_pairs(request.warehouse, request.name, by="item.creator_size", run_id=request.run_id)
    table = pairs.table.to_pandas()
    sides = [ranker.inputs(table.user_id, table[side], catalogue) for side in ("clicked_item", "other_item")]
    groups = torch.tensor(pairs.clicked_in_group), torch.tensor(pairs.other_in_group)
    # The pairs are few. With the rows frozen, the network cannot meet the penalty by learning those pairs by heart.
    return lambda: fairrec.pairwise_regulariser(*(ranker(*side, freeze_rows=True) for side in sides), *groups)


def train(folder, models: Path, strength: float):
    """Trains on what the night allows, and states the result as its candidate."""
    handover = fairrec.Handover(folder)
    events = handover.read("train").to_pandas().sort_values(["user_id", "request_id", "item_id"])
    catalogue = handover.read("items").to_pandas().set_index("item_id")
    torch.manual_seed(0)
    ranker = Ranker(events.user_id.unique(), events.item_id.unique())
    inputs = ranker.inputs(events.user_id, events.item_id, catalogue)
    clicked = torch.tensor(events.clicked.to_numpy())
    penalty = unfairness(ranker, handover.request, catalogue) if strength else lambda: 0
    optimizer = torch.optim.Adam(ranker.parameters(), lr=0.01, weight_decay=1e-4)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(events)).split(BATCH):
            scores = ranker(*(column[batch] for column in inputs))
            loss = nn.functional.binary_cross_entropy_with_logits(scores, clicked[batch].float())
            optimizer.zero_grad()
            (loss + strength * penalty()).backward()
            optimizer.step()
    handover.state(ranker.save(models), trained_through=events.day.max(), left_out=True)


@torch.no_grad()
def score(folder):
    """Answers the night, for the candidate and for the champion."""
    handover = fairrec.Handover(folder)
    users = handover.read("users").to_pandas()
    catalogue = handover.read("items").to_pandas()
    # fairrec drops what a user has seen and keeps the best, so a small catalogue can be scored whole.
    asked = {
        "lists": users[["user_id"]].merge(catalogue[["item_id"]], "cross"),
        "cold_lists": users[users.needs_cold_list][["user_id"]].merge(catalogue[catalogue.cold][["item_id"]], "cross"),
    }
    for model in handover.to_score():
        ranker = Ranker.load(model.uri)
        for name in handover.request.answers:
            rows = handover.read("pairs").to_pandas() if name == "pairs" else asked[name]
            scores = ranker(*ranker.inputs(rows.user_id, rows.item_id, catalogue.set_index("item_id")))
            handover.answer(model, name, rows.assign(score=scores.numpy()))


class Server:
    """What the team's servers do with a deployed champion: they score with its ranker, then apply its policy."""

    def __init__(self, live, catalogue):
        self.ranker = Ranker.load(live["uri"])
        self.policy = live["policy"] and fairrec.load_policy(live["policy"])
        self.catalogue = catalogue.set_index("item_id")

    @torch.no_grad()
    def recommend(self, user_id, item_ids, k=10):
        scores = self.ranker(*self.ranker.inputs([user_id] * len(item_ids), item_ids, self.catalogue)).numpy()
        if self.policy:
            return self.policy.rerank(user_id, item_ids, scores, k)
        return [item_ids[place] for place in (-scores).argsort()[:k]]
