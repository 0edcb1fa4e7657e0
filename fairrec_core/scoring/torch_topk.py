"""Top-k of a matrix product with torch, for a GPU. Ties break as in `topk`."""

import numpy as np
import torch
from scipy import sparse

from fairrec_core.scoring.product import twins
from fairrec_core.scoring.topk import TopK, blocks, seen_cells

BLOCK_CELLS = 50_000_000  # about 1.5 GB on the device, with the sort keys


def top_k_on(device: str, users: np.ndarray, items: np.ndarray, k: int, seen: sparse.csr_array | None) -> TopK:
    best = TopK.empty(len(users), k)
    right = torch.from_numpy(items).to(device).T
    columns = torch.arange(len(items), device=device)
    copies, originals = (torch.tensor(index, device=device) for index in twins(items))
    for block in blocks(len(users), max(1, BLOCK_CELLS // max(len(items), 1))):
        scores = torch.from_numpy(users[block]).to(device) @ right
        scores[:, copies] = scores[:, originals]
        if seen is not None:
            scores[tuple(torch.tensor(index, device=device) for index in seen_cells(seen, block))] = -torch.inf
        # torch.topk breaks ties in no fixed order, so it is given the keys of `topk.sort_keys`, which have none.
        bits = (0 - scores).view(torch.int32)
        keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32 | columns
        best.fill(block, keys.topk(min(k, len(items)), largest=False, sorted=False).values.cpu().numpy())
    return best
