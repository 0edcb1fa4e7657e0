"""Accuracy by groups of users, had the groups been equally active.

Active users have more positives and longer histories, so part of a gap between groups only reflects their activity.
The users are cut into 20 quantile bins by the size of their history, with one more for those who have none, and

    a user's value = the effect of their bin + the effect of their group

is fitted by least squares. A group's value is the overall mean plus its effect, with effects that average 0 over the
users. The gap between two groups A and B is then Σ w_b·(their gap within bin b), with w_b in proportion to
n_A·n_B / (n_A + n_B) there. For a minority that is about its share in the bin, and it is the same either way round.
"""

from dataclasses import replace

from fairrec_core.data import Segments, Vocabulary
from fairrec_core.data.entities import ACTIVITY_BINS
from fairrec_core.metrics.accuracy import Ndcg, Precision, Recall
from fairrec_core.metrics.base import Metric, Rows
from fairrec_core.metrics.observations import Observations

BINS = Vocabulary(map(str, range(ACTIVITY_BINS + 1)))


class AtEqualActivity(Metric):
    """Keeps the sums of the metric `plain` for each bin of activity. `read` fits the effects."""

    plain: type[Metric]
    needs = ("lists", "truth", "activity")
    suffix = "@"
    is_accuracy = True

    def rows(self, seen: Observations, groups: Segments) -> list[Rows]:
        assert seen.activity is not None
        (rows,) = self.plain(self.name, self.number).rows(seen, groups)
        return [replace(rows, item=seen.activity[rows.user], names=BINS)]


class EqualActivityNdcg(AtEqualActivity):
    plain = Ndcg
    topic = "the quality of the lists at equal activity"
    meaning = "how high the lists put what users went on to click, among users with equally long histories"


class EqualActivityRecall(AtEqualActivity):
    plain = Recall
    topic = "the recall of the lists at equal activity"
    meaning = "the share of a user's clicks that the list held, among users with equally long histories"


class EqualActivityPrecision(AtEqualActivity):
    plain = Precision
    topic = "the precision of the lists at equal activity"
    meaning = "the share of a list that the user went on to click, among users with equally long histories"
