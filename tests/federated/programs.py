"""The product's server and node, watched or with a fault. It runs in the environment that has Flower.

server FOLDER [KILLED_IN_ROUND] -- ARGUMENTS     `fairrec ARGUMENTS`, which leaves all that it received in FOLDER
node FAULT ROUND NODE.yaml                       a node with that fault in the ROUNDth round that it answers
refusals NODE.yaml                               prints whether a node answers some messages that it should not
"""

import itertools
import json
import os
import pickle
import signal
import sys
import time
from pathlib import Path

import numpy as np

LATE = 20  # seconds, which the test's timeout is under


def server(folder, *arguments):
    from fairrec.cli import main
    from fairrec.federation import grid, secure_sum

    split = arguments.index("--")
    killed_in = int(arguments[0]) if split else None
    received = []
    sums = []
    pull = grid.Grid.pull
    add = secure_sum.FlowerSum.__call__

    def recording_pull(self, awaited):
        replies = pull(self, awaited)
        received.extend(map(as_plain_data, replies))
        rounds = sum(one["kind"] == "round" for one in sums)
        if rounds + 1 == killed_in and any("masked" in one for one in received):
            os.kill(os.getpid(), signal.SIGKILL)
        return replies

    def recording_sum(self, request, before_asking):
        summed = add(self, request, before_asking)
        nodes = summed and summed.nodes
        sums.append({"kind": request.question.kind, "nodes": nodes, "replies": without_own_masks(received)})
        received.clear()
        Path(folder, f"{os.getpid()}-{len(sums):02}.pickle").write_bytes(pickle.dumps(sums[-1]))
        return summed

    grid.Grid.pull = recording_pull
    secure_sum.FlowerSum.__call__ = recording_sum
    sys.argv[1:] = arguments[split + 1 :]
    main()


def as_plain_data(reply):
    from flwr.common import bytes_to_ndarray

    plain = {"node": reply.metadata.src_node_id}
    if reply.has_error():
        return plain | {"error": reply.error.reason}
    plain["records"] = {name: dict(record) for name, record in reply.content.items()}
    if masked := plain["records"].get("secaggplus_configs", {}).pop("masked_params", None):
        plain["masked"] = list(map(bytes_to_ndarray, masked))
    return plain


def without_own_masks(replies):
    """Adds what the server gets by taking off the one mask of each node whose seed it is given."""
    from flwr.common.secure_aggregation.crypto.shamir import combine_shares

    from fairrec_core.federated.masking import MODULUS, masks_from

    shares = {}
    for reply in replies:
        said = reply.get("records", {}).get("secaggplus_configs", {})
        for node, share in zip(said.get("nids", ()), said.get("shares", ()), strict=True):
            shares.setdefault(node, []).append(share)
    for reply in replies:
        if "masked" in reply and len(shares.get(reply["node"], ())) > 2:
            shapes = [array.shape for array in reply["masked"]]
            mask = masks_from(combine_shares(shares[reply["node"]]), MODULUS, shapes)
            reply["uncovered"] = (reply["masked"][1] - mask[1]) % MODULUS
    return list(replies)


def node(fault, number, path):
    from fairrec.federation import __main__, node

    answer = node.Silo.answer
    rounds = itertools.count(1)

    def faulty(self, request, fewest):
        vector = answer(self, request, fewest)
        if request.question.kind != "round" or next(rounds) != int(number):
            return vector
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "late":
            time.sleep(LATE)
            return vector
        return vector * np.nan

    node.Silo.answer = faulty
    if fault == "sends_nan":  # a changed node, whose NaN reaches the sum's last place too
        node.sealed = lambda vector, bound: np.append(vector, 0 * vector.sum())
    sys.argv[1:] = [path]
    __main__.main()


def refusals(path):
    from flwr.app import ConfigRecord, Message, RecordDict
    from flwr.supercore.task_identity import TaskIdentity

    from fairrec.config.loading import load_node
    from fairrec.federation.node import NodeApp
    from fairrec_core.federated.masking import LEVELS, MODULUS

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    app = NodeApp(load_node(path))
    sound = {"stage": "setup", "sample_num": 4, "share_num": 4, "threshold": 3, "clipping_range": 8.0}
    sound |= {"target_range": LEVELS, "mod_range": MODULUS, "max_weight": 1.0}

    def answers(kind="train", **changes):
        return app(Message(RecordDict({"secaggplus_configs": ConfigRecord(sound | changes)}), 2, kind)).has_content()

    found = {
        "sound": answers(),
        "unmasked": answers("train.default") or answers("evaluate"),
        "sum of two": answers(sample_num=3, share_num=3, threshold=2),
        "no majority": answers(sample_num=6, share_num=6),
        "short masks": answers(mod_range=2),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    {"server": server, "node": node, "refusals": refusals}[sys.argv[1]](*sys.argv[2:])
