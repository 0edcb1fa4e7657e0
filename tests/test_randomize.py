import subprocess
import sys
from collections import Counter

import pytest
from scipy.stats import chisquare

from fairrec import InputError, randomize


def test_randomize_draws_every_ordered_pair_evenly_on_its_share_of_requests():
    drawn = Counter()
    for request in range(20_000):
        page = randomize("abcde", request, share=0.25)
        chosen = tuple(row["item_id"] for row in page if row["randomized"])
        assert [row["position"] for row in page if row["randomized"]] in ([], [2, 3])
        assert [row["item_id"] for row in page if not row["randomized"]] == [i for i in "abcde" if i not in chosen]
        drawn[chosen] += 1
    assert drawn.pop(()) == pytest.approx(15_000, abs=200)
    assert len(drawn) == 20 and chisquare(list(drawn.values())).pvalue > 0.001


def test_randomize_depends_only_on_the_request_and_the_salt():
    first, again, salted = (randomize(range(1000), "r", share=1, slots=(4, 1), size=5, salt=s) for s in ("", "", "x"))
    assert first == again != salted
    assert [row["randomized"] for row in first] == [True, False, False, True, False]
    assert not any(row["randomized"] for row in randomize("ab", "r", share=1))


@pytest.mark.parametrize(
    "change",
    [{"share": 5}, {"slots": (0, 1)}, {"slots": (2, 2)}, {"size": 2}, {"request_id": None}, {"candidates": "aab"}],
)
def test_randomize_refuses(change):
    with pytest.raises(InputError):
        randomize(**{"candidates": "abc", "request_id": "r", "share": 0.1} | change)


def test_randomize_imports_nothing_heavy():
    code = "import sys; from fairrec import randomize; print({'numpy', 'pyarrow', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
