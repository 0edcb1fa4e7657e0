"""The raw value of each metric, written as plainly as possible and with none of the product's code.

Ids are strings. None stands for a value that is undefined. To get a user segment's value, pass only its users.

    lists          {user: [item, ...]}, best first
    truth, history {user: {item, ...}}
    pairs          dicts with clicked_item, other_item, clicked_score, other_score and, optionally, level
    predictions    dicts with rating and prediction
    segment        a set of items
    categories     {item: [category, ...]}
    popularity     {item: share of users}
"""

import math
from collections import Counter


def mean(values):
    values = [value for value in values if value is not None]
    return sum(values) / len(values) if values else None


def _gain(rank):
    return 1 / math.log2(1 + rank)


def _judged(lists, truth, k):
    return [(lists.get(user, [])[:k], set(liked)) for user, liked in truth.items() if liked]


def ndcg(lists, truth, k):
    values = []
    for listed, liked in _judged(lists, truth, k):
        found = sum(_gain(rank) for rank, item in enumerate(listed, 1) if item in liked)
        values.append(found / sum(_gain(rank) for rank in range(1, min(k, len(liked)) + 1)))
    return mean(values)


def precision(lists, truth, k):
    return mean(len(liked.intersection(listed)) / k for listed, liked in _judged(lists, truth, k))


def recall(lists, truth, k, segment=None):
    if segment is not None:
        truth = {user: segment.intersection(liked) for user, liked in truth.items()}
    return mean(len(liked.intersection(listed)) / len(liked) for listed, liked in _judged(lists, truth, k))


def _win(first, second, tie):
    return tie if first == second else float(first > second)


def _over_levels(pairs, value_of):
    """The mean over engagement levels of the mean of `value_of`, which gives None for a pair that does not count."""
    levels = {pair.get("level", 1) for pair in pairs}
    means = [mean(value_of(pair) for pair in pairs if pair.get("level", 1) == level) for level in levels]
    return None if None in means else mean(means)


def _accuracy(pairs, counts, tie):
    return _over_levels(pairs, lambda p: _win(p["clicked_score"], p["other_score"], tie) if counts(p) else None)


def pairwise_accuracy(pairs, segment=None, tie=0.5):
    return _accuracy(pairs, lambda p: segment is None or p["clicked_item"] in segment, tie)


def intra_group_accuracy(pairs, segment, tie=0.5):
    return _accuracy(pairs, lambda p: p["clicked_item"] in segment and p["other_item"] in segment, tie)


def inter_group_accuracy(pairs, segment, tie=0.5):
    return _accuracy(pairs, lambda p: p["clicked_item"] in segment and p["other_item"] not in segment, tie)


def exposure(pairs, segment, tie=0.5):
    def own_item_wins(pair):
        if (pair["clicked_item"] in segment) == (pair["other_item"] in segment):
            return None
        own, other = ("clicked", "other") if pair["clicked_item"] in segment else ("other", "clicked")
        return _win(pair[f"{own}_score"], pair[f"{other}_score"], tie)

    return _over_levels(pairs, own_item_wins)


def mdg_per_item(lists, truth, k=100):
    """`lists` rank the cold items alone, and `truth` holds the positives on them."""
    gains = {}
    for listed, liked in _judged(lists, truth, k):
        for item in liked:
            gains.setdefault(item, []).append(_gain(listed.index(item) + 1) if item in listed else 0.0)
    return {item: mean(values) for item, values in gains.items()}


def mdg_all(lists, truth, k=100):
    return mean(mdg_per_item(lists, truth, k).values())


def mdg_tail(lists, truth, percent, *, highest=False, k=100):
    values = sorted(mdg_per_item(lists, truth, k).values(), reverse=highest)
    return mean(values[: max(1, percent * len(values) // 100)])


def _category_mix(items, categories):
    known = [set(categories[item]) for item in items if categories.get(item)]
    mix = Counter()
    for own in known:
        for category in own:
            mix[category] += 1 / len(own) / len(known)
    return mix


def miscalibration(lists, history, categories, k):
    distances = []
    for user, listed in lists.items():
        p, q = _category_mix(history.get(user, ()), categories), _category_mix(listed[:k], categories)
        if p and q:
            distances.append(math.sqrt(sum((math.sqrt(p[c]) - math.sqrt(q[c])) ** 2 for c in {*p, *q}) / 2))
    return mean(distances)


def popularity_of(history):
    """From the histories of all users, not only of one segment."""
    holders = Counter(item for items in history.values() for item in set(items))
    users = sum(1 for items in history.values() if items)
    return {item: count / users for item, count in holders.items()}


def _mean_popularities(lists, history, popularity, k):
    users = [user for user in lists if lists[user] and history.get(user)]
    of_history = mean(mean(popularity.get(item, 0) for item in history[user]) for user in users)
    of_lists = mean(mean(popularity.get(item, 0) for item in lists[user][:k]) for user in users)
    return of_history, of_lists


def popularity_lift(lists, history, popularity, k):
    p, q = _mean_popularities(lists, history, popularity, k)
    return (q - p) / p if p else None


def popularity_gap(lists, history, popularity, k):
    p, q = _mean_popularities(lists, history, popularity, k)
    return None if p is None else q - p


def _slots(lists, k):
    return [item for listed in lists.values() for item in listed[:k]]


def exposure_share(lists, segment, k):
    return mean(item in segment for item in _slots(lists, k))


def coverage(lists, catalogue, k):
    return len(set(catalogue).intersection(_slots(lists, k))) / len(catalogue)


def gini(lists, catalogue, k):
    """Half the mean absolute difference of two items' exposures, over the mean exposure."""
    listed = Counter(_slots(lists, k))
    items_with = Counter(listed[item] for item in catalogue)
    differences = sum(abs(a - b) * items_with[a] * items_with[b] for a in items_with for b in items_with)
    total = sum(listed[item] for item in catalogue)
    return differences / (2 * len(catalogue) * total) if total else None


def rmse(predictions):
    squared = mean((row["rating"] - row["prediction"]) ** 2 for row in predictions)
    return None if squared is None else math.sqrt(squared)
