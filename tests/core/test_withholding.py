from collections import defaultdict
from itertools import product

import numpy as np
import pytest

from fairrec_core.evidence import MetricRow
from fairrec_core.evidence.withholding import publish
from fairrec_core.labels import CROSS

SLICINGS = [(), (0,), (1,), (2,), (0, 1), (1, 2)]
NAMES = ("item.size", "user.age", "user.plan")


def row(attribute, segment, users, level=None, metric="pairwise_accuracy"):
    return MetricRow("candidate", metric, attribute, segment, level, 0.5, 0.5, 0.4, 0.6, users, users)


def shown(rows):
    return {(one.segment, one.level) for one in publish(rows).rows}


def test_a_crossed_segment_takes_a_rectangle_with_it_and_leaves_the_margins():
    sizes = {"old × free": 3, "old × paid": 50, "old × team": 70, "young × free": 80, "young × paid": 90}
    sizes["young × team"] = 60
    margins = [row("user.age", "old", 123), row("user.age", "young", 230), row(None, None, 353)]
    margins += [row("user.plan", "free", 83), row("user.plan", "paid", 140), row("user.plan", "team", 130)]
    kept = publish([*margins, *(row("user.age × user.plan", *cell) for cell in sizes.items())]).rows
    assert kept[:6] == margins
    assert {one.segment for one in kept[6:]} == {"old × team", "young × team"}


def test_a_small_level_follows_neither_from_its_segment_nor_from_the_level():
    rows = [row(None, None, 200, level) for level in (None, 1, 2, 3)]
    sizes = {"free": (100, 90, 80, 4), "paid": (100, 90, 80, 70)}
    rows += [row("user.plan", plan, sizes[plan][n or 0], n) for plan in sizes for n in (None, 1, 2, 3)]
    assert shown(rows[:4]) | set(product(sizes, (None, 1))) == shown(rows)


def test_few_pairs_within_a_group_do_not_follow_from_those_across_groups():
    by = "item.size × user.plan"
    sizes = {"pairwise_accuracy": 50, "inter_group_accuracy": 48, "intra_group_accuracy": 4}
    rows = [row(by, f"big × {plan}", 90, metric=metric) for plan in ("paid", "team") for metric in sizes]
    rows += [row(by, "big × free", users, metric=metric) for metric, users in sizes.items()]
    assert [one.metric for one in publish(rows).rows if one.segment == "big × free"] == ["pairwise_accuracy"]


def test_item_segments_and_overall_values_stay_however_small():
    rows = [row(None, None, 3), row("item.size", "big", 2), row("user.plan", "free", 3)]
    assert publish(rows).rows == rows[:2]


def test_a_label_may_hold_the_sign_of_a_crossing():
    rows = [row("user.screen", "4 × 3", 53), row("user.screen", "4 × 5", 100)]
    sizes = {"4 × 3 × a": 3, "4 × 3 × b": 50, "4 × 5 × a": 20, "4 × 5 × b": 80}
    rows += [row("user.screen × user.plan", *cell) for cell in sizes.items()]
    assert ("4 × 3 × b", None) not in shown(rows)


@pytest.mark.parametrize("seed", range(30))
def test_no_combination_of_the_shown_rows_gives_a_small_one(seed):
    """Each row is a sum of atoms: the users of one age and plan, on items of one size and at one level."""
    rng = np.random.default_rng(seed)
    shape = (2, 3, 4, 2)
    users = rng.choice([0, 2, 6, 30, 80], shape, p=[0.1, 0.05, 0.05, 0.4, 0.4])
    atoms = defaultdict(lambda: np.zeros(shape))
    for atom in zip(*users.nonzero(), strict=True):
        for axes, level in product(SLICINGS, (None, atom[3] + 1)):
            attribute = CROSS.join(NAMES[axis] for axis in axes) or None
            atoms[attribute, CROSS.join(f"v{atom[axis]}" for axis in axes) or None, level][atom] = 1
    sums = {
        row(attribute, segment, int((mask * users).max(axis=(0, 3)).sum()), level): mask.ravel()
        for (attribute, segment, level), mask in atoms.items()
    }
    kept = publish(list(sums)).rows
    assert set(publish(list(sums)[::-1]).rows) == set(kept) and publish(kept).rows == kept

    def follows(one, known):
        known = np.array([sums[other] for other in known])
        return np.linalg.matrix_rank(np.vstack([known, sums[one]])) == np.linalg.matrix_rank(known)

    public = [one for one in sums if "user." not in (one.attribute or "")]
    small = [one for one in sums if one.users < 10 and one not in public]
    assert set(public) < set(kept) and not set(small) & set(kept)
    assert not [one for one in small if follows(one, kept) and not follows(one, public)]
