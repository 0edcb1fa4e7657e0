import numpy as np
import pytest
import torch

from fairrec_core.errors import InputError
from fairrec_core.training.losses import pairwise_regulariser
from fairrec_core.training.pair_penalty import Lottery

GROUP = torch.tensor([True, True, False, False])


def of_leads(lead, clicked_in_group=GROUP, other_in_group=~GROUP, **options):
    lead = torch.as_tensor(lead, dtype=torch.float32)
    return pairwise_regulariser(lead, torch.zeros_like(lead), clicked_in_group, other_in_group, **options)


@pytest.mark.parametrize(("lead", "expected"), [([2, 1, 0, -1], 0.894427), ([1, 1, 3, -1], 0), ([1, 1, 5, 5], 1)])
def test_worked_examples(lead, expected):
    assert of_leads(lead).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("inter_group", [True, False])
def test_it_equals_the_correlation_of_pairs_repeated_until_the_clicks_are_balanced(inter_group):
    rng = np.random.default_rng(0)
    clicked, other = rng.random((2, 40)) < 0.3
    lead = rng.normal(size=40) - clicked
    kept = np.flatnonzero(clicked != other) if inter_group else np.arange(40)
    rows = np.repeat(kept, np.where(clicked[kept], (~clicked[kept]).sum(), clicked[kept].sum()))
    expected = abs(np.corrcoef(lead[rows], clicked[rows].astype(int) - other[rows])[0, 1])
    found = of_leads(lead, torch.tensor(clicked), torch.tensor(other), inter_group=inter_group)
    assert found.item() == pytest.approx(expected, abs=1e-5)


def test_a_weight_counts_as_repeats():
    rows = torch.tensor([0, 0, 0, 1, 2, 3])
    lead = torch.tensor([2.0, 1, 0, -1])
    weighted = of_leads(lead, weights=torch.tensor([3.0, 1, 1, 1]))
    assert weighted.item() == pytest.approx(of_leads(lead[rows], GROUP[rows], ~GROUP[rows]).item())


def test_several_groups_are_each_set_against_the_rest():
    rng = np.random.default_rng(0)
    lead, (clicked, other) = rng.normal(size=60), torch.eye(3, dtype=torch.bool)[rng.integers(3, size=(2, 60))]
    each = [of_leads(lead, clicked[:, group], other[:, group]).item() for group in range(3)]
    assert of_leads(lead, clicked, other).item() == pytest.approx(np.mean(each))


@pytest.mark.parametrize(
    ("lead", "clicked", "other"),
    [
        ([3, 3, 3, 3], GROUP, ~GROUP),
        ([1, 2, 3, 4], GROUP, GROUP),
        ([1, 2], GROUP[:2], GROUP[2:]),
        ([], GROUP[:0], GROUP[:0]),
    ],
    ids=["equal leads", "no mixed pair", "one side only", "no pair"],
)
def test_without_variation_it_is_zero_and_so_is_its_gradient(lead, clicked, other):
    lead = torch.tensor(lead, dtype=torch.float32, requires_grad=True)
    value = of_leads(lead, clicked, other)
    value.backward()
    assert value.item() == 0
    assert lead.grad.tolist() == [0] * len(lead)


def test_scores_in_a_column_are_refused_rather_than_broadcast():
    with pytest.raises(InputError, match=r"\(4, 1\)"):
        pairwise_regulariser(torch.zeros(4, 1), torch.zeros(4), GROUP, ~GROUP)


def test_a_lottery_keeps_to_the_stratum_and_follows_the_weights():
    lottery = Lottery(np.array([1, 5, 0, 3, 0]), np.array([1, 0, 1, 1, 0]))
    drawn = lottery.draw(np.repeat([0, 1], 4000), np.random.default_rng(0))
    assert set(drawn[:4000]) == {1}
    assert np.bincount(drawn[4000:], minlength=5) / 4000 == pytest.approx([0.25, 0, 0, 0.75, 0], abs=0.03)
