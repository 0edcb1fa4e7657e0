"""A stored decision must come out the same only under its own estimator, so the version must change with any figure."""

from pytest import approx

from fairrec_core.evidence import estimate
from tests.core.nights import Night, grouped_items, pairs_of

ITEMS = [f"{group}{n}" for group in "AB" for n in range(10)]
USERS = [f"u{n}" for n in range(400)]
RULES = [
    {"metric": "inter_group_accuracy", "by": "item.group", "max_gap": 0.05},
    {"metric": "inter_group_accuracy", "by": "item.group", "min_ratio": 0.6, "per_level": True},
    {"metric": "ndcg@5", "against": "champion", "max_drop": 0.01},
    {"metric": "recall@5", "by": "user.plan", "min": 0.2, "max": 0.3},
    {"metric": "mdg_all", "min": 0.1},
    {"metric": "mdg_min20", "min": 0.1},
    {"metric": "mdg_max20", "max": 0.3},
    {"metric": "popularity_lift", "max": 0.1},
    {"metric": "rmse", "max": 1.5},
    {"metric": "gini", "max": 0.5},
]
# If these must change, raise ESTIMATOR, and put the new figures under the new number in place of these.
PINNED = {
    2: [
        ("inconclusive", 0.14277777778, 0.05532103421, 0.21913266576),
        ("inconclusive", 0.66666666667, 0.49957380268, 0.87040750504),
        ("inconclusive", -0.01382926512, -0.03763525832, 0.01009941763),
        ("inconclusive", 0.32089552239, 0.27137381699, 0.37487598108),
        ("pass", 0.19749681216, 0.18351170154, 0.21409887151),
        ("fail", 0.0, 0.0, 0.00757916953),
        ("fail", 0.47339912591, 0.41407210729, 0.51418492867),
        ("pass", -0.60165735693, -0.60812350151, -0.59517687631),
        ("inconclusive", 1.4724857506, 1.3108708735, 1.656816521),
        ("pass", 0.20695833333, 0.20695833333, 0.20695833333),
    ],
}


def night(step):
    def some(length, step):
        return {user: [ITEMS[(n * n // 7 + step * k) % 20] for k in range(length)] for n, user in enumerate(USERS)}

    pairs = pairs_of([n % 13 for n in range(150)], 12, "A0", "B0") + pairs_of([n % 4 for n in range(90)], 4, "B0", "A0")
    pairs += pairs_of([n % 3 for n in range(60)], 2, "A0", "B0", 2) + pairs_of([1] * 40, 3, "B0", "A0", 2)
    return Night(
        grouped_items(ITEMS),
        {user: {"plan": "paid" if n % 3 else "free"} for n, user in enumerate(USERS)},
        lists=some(6, step),
        truth={user: [ITEMS[n % 20], ITEMS[n * n % 19]] for n, user in enumerate(USERS)},
        history={user: ITEMS[n % 7 : n % 7 + 3] for n, user in enumerate(USERS)},
        pairs=pairs,
        predictions=[
            {"user_id": USERS[n % 50], "item_id": ITEMS[n % 20], "rating": 1.0 + n % 5, "prediction": 2.5 + n % 3 / 2}
            for n in range(700)
        ],
    )


def figures():
    results = night(3).verdict(*RULES, references={"champion": night(1)}).results
    return [(str(one.outcome), one.decisive.value, one.decisive.low, one.decisive.high) for one in results]


def test_the_figures_are_those_of_this_version():
    assert figures() == [approx(pinned, abs=1e-10) for pinned in PINNED[estimate.ESTIMATOR]]
