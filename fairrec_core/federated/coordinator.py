"""The server of a real federation. It sees only sums over nodes, and goes on from its last round after a restart."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from fairrec_core.errors import InputError, NotYetError
from fairrec_core.evidence import BASELINE, Evidence
from fairrec_core.evidence.withholding import MIN_USERS
from fairrec_core.federated.budget import Plan, plan_of
from fairrec_core.federated.clients import centre_and_unit
from fairrec_core.federated.server import Server
from fairrec_core.federated.shared_model import SharedModel
from fairrec_core.federated.summed_evidence import evidence_of
from fairrec_core.federated.task import Layout, Question, Request, Task, from_vector
from fairrec_core.models.biases import TURNS, item_offsets
from fairrec_core.training import Context

MOST_FAILURES = 5  # of sums in a row


class Summed(NamedTuple):
    vector: np.ndarray
    nodes: tuple[str, ...]  # the names of those whose answers are in it


class SecureSum(Protocol):
    def __call__(self, request: Request, before_asking: Callable[[], None]) -> Summed | None:
        """One try, which gives None if it fails. No node is asked for its data until `before_asking` has returned."""


class Training(NamedTuple):
    model: SharedModel
    plan: Plan
    rounds: int  # that were finished. Of a private plan's, those that were lost have been paid for too
    fewest_nodes: int  # in any of them


class Coordinator:
    def __init__(self, task: Task, secure_sum: SecureSum, context: Context) -> None:
        self.task = task
        self.secure_sum = secure_sum
        self.context = context
        self._failures = 0
        self._name = f"federation-{hashlib.sha256(task.model_dump_json().encode()).hexdigest()[:24]}"
        saved = context.checkpoints.load(self._name) if context.checkpoints else None
        self._state = saved or {"asked": np.zeros(1, np.int64)}

    def train(self) -> Training:
        """The rounds that are left.

        A node draws fresh noise for every answer, so a sum that is asked for again costs privacy again. Each is
        therefore written down before it is asked for, and one that is lost takes a round off a private training.
        """
        task = self.task
        plan = plan_of(task.settings, self._census())
        rules = task.rules(plan.mechanism.multiplier if plan.mechanism else None)
        server = Server(task.settings, rules, plan, groups=task.scaled_groups, seed=task.seed)
        width = task.model.factors + 1 if rules.network.expands else 0
        fresh = {"by_item": np.zeros((len(task.items), width), np.float32), "last_weights": server.state["weights"]}
        self._state = server.state | fresh | {"nodes": _encoded(()), "fewest": np.zeros(1)} | self._state
        server.state = {key: self._state[key] for key in server.state}
        # Beside its rounds, the plan pays for one census.
        while server.done < plan.rounds and not (plan.mechanism and self._state["asked"][0] > plan.rounds):
            self._round(server)
            self.context.progress(f"round {server.done} of {plan.rounds}")
        if not server.done:
            raise InputError("the privacy budget was spent on rounds that all failed. Look at the nodes' logs.")
        layout = Layout(model=task.model, items=task.items)
        model = SharedModel(layout, server.state["weights"], _means_of_enough(self._state["by_item"]))
        return Training(model, plan, server.done, int(self._state["fewest"][0]))

    def _census(self) -> float:
        while self.task.model.is_private and "census" not in self._state:
            if summed := self._try(Request(Question(kind="census", task=self.task)), self._pay):
                self._save(census=summed.vector.round(-3))
        return float(self._state["census"][0]) if self.task.model.is_private else 0

    def _round(self, server: Server) -> None:
        broadcast = server.broadcast()
        mechanism = server.rules.mechanism
        question = Question(
            kind="round",
            task=self.task,
            noise=mechanism.multiplier if mechanism else None,
            announced_by=json.loads(self._state["nodes"].tobytes()) if server.rules.network.expands else (),
        )
        arrays = vars(broadcast) | {name: self._state[name] for name in ("by_item", "last_weights")}
        if summed := self._try(Request(question, arrays), self._pay):
            totals, by_item = from_vector(summed.vector, server.rules.network, self.task.scaled_groups)
            server.receive(totals)
            fewest = np.minimum(self._state["fewest"][0] or np.inf, [len(summed.nodes)])
            own = {"by_item": by_item, "last_weights": broadcast.weights, "nodes": _encoded(summed.nodes)}
            self._save(**server.state, **own, fewest=fewest)

    def baseline(self) -> np.ndarray:
        """The items' offsets under plain biases. They take exact sums, so a private task has only its users' biases."""
        centre, _ = centre_and_unit(self.task.model.scale)
        if self.task.model.is_private:
            return np.full(len(self.task.items) + 1, centre)
        if "offsets" not in self._state:
            arrays: dict[str, np.ndarray] = {}
            for _ in range(TURNS):
                summed = self._insist(Request(Question(kind="biases", task=self.task), arrays))
                arrays = {"offsets": centre + item_offsets(summed.vector.reshape(2, -1))}
            self._save(**arrays)
        return self._state["offsets"]

    def measure(self, models: Mapping[str, SharedModel]) -> tuple[Evidence, int]:
        """The evidence on the `models`, by role, and on the baseline, and how many nodes it comes from."""
        question = Question(kind="evidence", task=self.task, models={role: one.layout for role, one in models.items()})
        arrays = {f"{role}.{name}": array for role, one in models.items() for name, array in one.arrays.items()}
        summed = self._insist(Request(question, arrays | {"offsets": self.baseline()}))
        return evidence_of(self.task, [*models, BASELINE], summed.vector), len(summed.nodes)

    def _insist(self, request: Request) -> Summed:
        while (summed := self._try(request, lambda: None)) is None:
            pass
        return summed

    def _try(self, request: Request, before_asking: Callable[[], None]) -> Summed | None:
        summed = self.secure_sum(request, before_asking)
        self._failures = 0 if summed else self._failures + 1
        if self._failures == MOST_FAILURES:
            raise NotYetError(
                f"{MOST_FAILURES} sums in a row have failed, as too few nodes gave a sound answer in time. Each node's "
                "log says why. Run the night again, and it goes on from its last round."
            )
        return summed

    def _pay(self) -> None:
        self._save(asked=self._state["asked"] + 1)

    def _save(self, **changes: np.ndarray) -> None:
        self._state = self._state | changes
        if self.context.checkpoints:
            self.context.checkpoints.save(self._name, self._state)


def _means_of_enough(by_item: np.ndarray) -> np.ndarray:
    """The model is stored and handed on, and the mean embedding of a few raters would be nearly their own."""
    raters = by_item[:, -1:].round()
    return np.where(raters >= MIN_USERS, by_item[:, :-1] / np.maximum(raters, 1), 0)


def _encoded(names: tuple[str, ...]) -> np.ndarray:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)
