"""A federation's server and nodes without Flower: what their sums give, and what they cost."""

import contextlib

import numpy as np
import pyarrow as pa
import pytest
from upath import UPath

from fairrec import load_config
from fairrec.pipeline.federated_night import task_of
from fairrec.warehouse.checkpoints import FolderCheckpoints
from fairrec_core.data import Events, Slicing, Users, Vocabulary
from fairrec_core.errors import InputError, NotYetError
from fairrec_core.evidence import BASELINE, CANDIDATE, Measure, collect, metric_rows
from fairrec_core.federated.coordinator import Coordinator
from fairrec_core.federated.masking import masks_from, opened, sealed
from fairrec_core.federated.silo import Silo, is_the_gates
from fairrec_core.federated.task import Question, Request
from fairrec_core.metrics import Observations, Predictions
from fairrec_core.models.biases import fit_biases
from fairrec_core.training import Context
from tests.federation_support import LONER, WORLD, PlainSum, simulated, write_federation

CENTRAL = {"mode": "central", "epsilon": 8}


class Killed(Exception):
    pass


def task_in(folder, **sections):
    return task_of(load_config(write_federation(folder, **sections)))


@pytest.mark.parametrize("sections", [{}, {"remedies": []}, {"model": {"expansion": False, "graph": "gcn"}}])
def test_the_nodes_sums_give_the_simulations_weights(tmp_path, sections):
    task = task_in(tmp_path, **sections)
    task = task.model_validate(task.model_dump() | {"model": task.model.model_dump() | {"rounds": 8}})
    trained = Coordinator(task, PlainSum(tmp_path, task), Context()).train()
    np.testing.assert_allclose(trained.model.weights, simulated(task)[1].server.state["weights"], atol=5e-4)


def test_the_evidence_is_what_the_ratings_would_give_in_one_place(tmp_path):
    task = task_in(tmp_path)
    server = Coordinator(task, PlainSum(tmp_path, task), Context())
    shared = server.train().model
    evidence, nodes = server.measure({CANDIDATE: shared})
    data, _ = simulated(task)
    events = WORLD.shards[0]()
    held = events[is_the_gates(WORLD.users.ids, WORLD.items.ids, events, 0.1)]
    measures = [Measure("rmse"), Measure("rmse", Slicing(user=("group",)))]
    models = {CANDIDATE: shared.for_users(data.users.ids, data.items.ids, data.shards[0]()), BASELINE: fit_biases(data)}
    expected = []
    for role, model in models.items():
        predicted = model.score_pairs(WORLD.users.ids.decode(held.user), WORLD.items.ids.decode(held.item))
        predictions = Predictions(user=held.user, item=held.item, rating=held.rating, prediction=predicted)
        expected += metric_rows(
            collect(Observations(WORLD.users, WORLD.items, predictions=predictions), measures, role), measures
        )
    assert nodes == 4 and len(expected) == 6
    for row, wanted in zip(metric_rows(evidence, measures), expected, strict=True):
        assert (row.model, row.segment, row.n, row.users) == (wanted.model, wanted.segment, wanted.n, wanted.users)
        assert (row.value, row.raw) == pytest.approx((wanted.value, wanted.raw), abs=1e-5)
        assert 0.7 < (row.high - row.low) / (wanted.high - wanted.low) < 2.5  # its buckets are few, and drawn at random


def test_a_bucket_of_the_evidence_does_not_follow_from_the_users_id(tmp_path):
    task = task_in(tmp_path)
    nodes = PlainSum(tmp_path, task)
    Coordinator(task, nodes, Context()).measure({})
    first, second = (nodes.silos["b"].answer(nodes.requests[-1], 3) for _ in range(2))
    assert first.sum() == pytest.approx(second.sum()) and not np.allclose(first, second)


def test_a_node_that_was_not_in_the_last_sum_takes_nothing_out_of_it(tmp_path):
    task = task_in(tmp_path)
    nodes = PlainSum(tmp_path, task, lambda number, kind: "abc" if number == 1 else "abcd")
    assert Coordinator(task, nodes, Context()).train().fewest_nodes == 3
    assert [one.question.announced_by for one in nodes.requests] == [(), tuple("abc"), tuple("abcd")]


def test_the_model_keeps_no_embedding_of_an_items_few_raters(tmp_path):
    config = write_federation(tmp_path)
    rare = [f"rare{number}" for number in range(5)]  # several, as the gate holds some ratings out
    with (tmp_path / "server" / "items.csv").open("a") as items:
        items.writelines(f"{item}\n" for item in rare)
    with (tmp_path / LONER / "ratings.csv").open("a") as ratings:
        ratings.writelines(f"{WORLD.users.ids.ids[0]},{item},5\n" for item in rare)
    task = task_of(load_config(config))
    model = Coordinator(task, PlainSum(tmp_path, task), Context()).train().model
    assert {item for item, row in zip(task.items, model.neighbours, strict=True) if not row.any()} == set(rare)


def test_a_restarted_server_ends_with_the_same_weights(tmp_path):
    task = task_in(tmp_path)
    context = Context(checkpoints=FolderCheckpoints(UPath(tmp_path)))

    def dies_in_the_third(number, kind):
        if number == 3:
            raise Killed
        return "abcd"

    with pytest.raises(Killed):
        Coordinator(task, PlainSum(tmp_path, task, dies_in_the_third), context).train()
    nodes = PlainSum(tmp_path, task)
    resumed = Coordinator(task, nodes, context).train()
    assert (len(nodes.requests), resumed.rounds) == (1, 3)
    whole = Coordinator(task, PlainSum(tmp_path, task), Context()).train()
    np.testing.assert_array_equal(resumed.model.weights, whole.model.weights)


def test_no_restart_or_lost_sum_makes_the_nodes_answer_more_often_than_the_epsilon_covers(tmp_path):
    task = task_in(tmp_path, model={"rounds": 8, "privacy": CENTRAL})
    context = Context(checkpoints=FolderCheckpoints(UPath(tmp_path)))

    def unlucky(number, kind):
        if number == 4:
            raise Killed
        return None if number == 2 else "abcd"

    asked = []
    trained = None
    while trained is None:
        nodes = PlainSum(tmp_path, task, unlucky)
        with contextlib.suppress(Killed):
            trained = Coordinator(task, nodes, context).train()
        asked += [one.question.kind for one in nodes.requests]
    assert asked == ["census"] + ["round"] * trained.plan.rounds
    assert (trained.plan.rounds, trained.rounds) == (8, 4)
    assert trained.plan.epsilon <= 8


def test_the_fewest_nodes_together_add_the_aggregators_noise(tmp_path):
    task = task_in(tmp_path, model={"factors": 64, "privacy": CENTRAL | {"clip": 1}})
    nodes = PlainSum(tmp_path, task)
    Coordinator(task, nodes, Context()).train()
    request = nodes.requests[1]
    first, second = (sum(nodes.silos[name].answer(request, 3) for name in "abc") for _ in range(2))
    size = task.rules(None).network.size
    assert (first - second)[:size].std() / 2**0.5 == pytest.approx(request.question.noise, rel=0.05)
    assert (first != second)[size:].all()  # the groups' statistics and the count


def test_in_local_mode_a_node_adds_all_of_each_users_noise(tmp_path):
    task = task_in(tmp_path, model={"factors": 64, "privacy": {"mode": "local", "noise": 0.01, "clip": 100}})
    nodes = PlainSum(tmp_path, task)
    Coordinator(task, nodes, Context()).train()
    silo = nodes.silos["b"]
    first, second = (silo.answer(nodes.requests[1], 3)[: task.rules(None).network.size] for _ in range(2))
    assert (first - second).std() == pytest.approx((2 * 2 * len(silo.users)) ** 0.5, rel=0.07)


@pytest.mark.parametrize("kind", ["round", "biases"])
def test_a_node_gives_no_exact_sums_for_training_under_a_private_task(tmp_path, kind):
    task = task_in(tmp_path, model={"privacy": CENTRAL})
    with pytest.raises(InputError, match="the task is private"):
        PlainSum(tmp_path, task).silos["b"].answer(Request(Question(kind=kind, task=task)), 3)


def test_sums_that_keep_failing_end_the_night(tmp_path):
    task = task_in(tmp_path)
    with pytest.raises(NotYetError, match="5 sums in a row"):
        Coordinator(task, PlainSum(tmp_path, task, lambda number, kind: None), Context()).train()


def test_a_node_with_no_listed_rating_answers_like_any_other(tmp_path):
    task = task_in(tmp_path)
    nodes = PlainSum(tmp_path, task)
    server = Coordinator(task, nodes, Context())
    server.measure({CANDIDATE: server.train().model})
    users = Users(pa.table({"user_id": ["ann"], "group": pa.nulls(1, pa.string())}))
    rated = Events.of_clicks(np.zeros(1, int), np.zeros(1, int), np.array([4], np.float32))
    empty = Silo("e", task, users, Vocabulary(["unlisted"]), rated)
    for request in nodes.requests:
        answer = empty.answer(request, 3)
        assert answer.shape == nodes.silos["b"].answer(request, 3).shape and np.isfinite(answer).all()


@pytest.mark.parametrize(("value", "said"), [(np.nan, "not finite"), (np.inf, "not finite"), (-9, "value_range")])
def test_a_vector_that_masking_would_falsify_is_not_sent(value, said):
    with pytest.raises(InputError, match=said):
        sealed(np.array([1.0, value]), 8)


def test_a_mask_depends_on_the_whole_key():
    keys = b"abcdefgh" * 4, b"efghabcd" * 4  # Flower's own generator folds both into one seed
    first, second = (masks_from(key, 2**48, [(1,), (99,)]) for key in keys)
    assert [one.shape for one in first] == [(1,), (99,)] and (first[1] != second[1]).all()
    assert first[1].min() >= 0 and 2**47 < first[1].max() < 2**48


def test_a_sum_that_lacks_its_last_zero_or_is_too_large_is_not_used():
    assert opened(np.array([20.0, 0]), 8, 3).tolist() == [20]
    assert opened(np.array([20.0, 1]), 8, 3) is None
    assert opened(np.array([25.0, 0]), 8, 3) is None
