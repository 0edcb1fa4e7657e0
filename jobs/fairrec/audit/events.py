"""From the rows of a log to its impressions: rows that were sent twice, and clicks that have rows of their own."""

from dataclasses import dataclass, field

import numpy as np

MIXER = np.uint64(0x9E3779B97F4A7C15)
WITHIN = np.timedelta64(30, "m")
MOST = 0.9  # of the clicks follow a view in a table of events, where some views are lost


@dataclass
class Rows:
    """A log's columns as arrays of one length, by our names. Ids and labels are codes, and -1 is none.

    It changes in place, a column at a time, so that a large log is never held twice.
    """

    columns: dict[str, np.ndarray]
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns["item_id"])

    def keep(self, mask: np.ndarray) -> None:
        for name, values in self.columns.items():
            self.columns[name] = values[mask]

    def merge(self, rows: np.ndarray, into: np.ndarray) -> None:
        """Drop `rows`. Each gives its click and its engagement, if that is higher, to its row of `into`."""
        np.logical_or.at(self.columns["clicked"], into, self.columns["clicked"][rows])
        if "engagement" in self.columns:
            np.fmax.at(self.columns["engagement"], into, self.columns["engagement"][rows])
        kept = np.ones(len(self), bool)
        kept[rows] = False
        self.keep(kept)

    def keys(self, *names: str) -> np.ndarray:
        """For each row, a 64-bit hash of those of these columns that the log has."""
        key = np.zeros(len(self), np.uint64)
        for name in names:
            if name in self.columns:
                key += self.columns[name].astype(np.uint64)
                key *= MIXER
                key ^= key >> np.uint64(29)
                key *= MIXER
        return key

    def has_unit(self) -> np.ndarray:
        """A mask of the rows with a user or a request."""
        return (self.columns["user_id"] >= 0) | self.has_request()

    def has_request(self) -> np.ndarray:
        return self.columns["request_id"] > 0 if "request_id" in self.columns else np.zeros(len(self), bool)


def merge_repeats(rows: Rows) -> None:
    """Equal rows are one impression, if a request or a user and a time of day say that they are the same event."""
    told = rows.has_request()
    if (time := rows.columns.get("time")) is not None and (time != time.astype("datetime64[D]"))[~np.isnat(time)].any():
        told |= ~np.isnat(time) & rows.has_unit()
    if not told.any():
        return
    key = rows.keys("request_id", "user_id", "item_id", "time", "position", "arm")
    ordered = np.sort(key[told])
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    del ordered
    if not repeated.size:
        return
    among = np.flatnonzero(told & (repeated.take(np.searchsorted(repeated, key), mode="clip") == key))
    _, first, group = np.unique(key[among], return_index=True, return_inverse=True)
    into = among[first][group]
    rows.merge(among[into != among], into[into != among])
    rows.notes.append(f"Rows that repeat another, and count once: {len(among) - len(first):,}.")


def join_clicks(rows: Rows) -> None:
    """In a table of events, a click follows the row that showed the item, and must not count as a second impression.

    It goes to the last view of its item before it: in its request, or else of its user and within half an hour.
    Without requests, nearly all clicks must have such a view. Otherwise each row is an impression with its outcome.
    """
    clicked = rows.columns["clicked"]
    if not clicked.any():
        return
    by_request = rows.has_request()[clicked].mean() >= MOST
    key = rows.keys("request_id", "item_id") if by_request else rows.keys("user_id", "item_id")
    time = rows.columns.get("time")
    order = np.lexsort((clicked, key) if time is None else (clicked, time, key))
    is_click = clicked[order]
    view = np.maximum.accumulate(np.where(is_click, 0, np.arange(len(order), dtype=np.int32)))
    clicks = order[is_click]
    views = order[view[is_click]]
    follows = (key[clicks] == key[views]) & ~clicked[views]
    del key, order, view
    follows &= rows.has_request()[clicks] if by_request else rows.columns["user_id"][clicks] >= 0
    if time is not None and not by_request:
        follows &= ~(time[clicks] - time[views] > WITHIN)
    if not follows.any():
        return
    counts = f"{follows.sum():,} of {follows.size:,}"
    if by_request or follows.mean() >= MOST:
        rows.merge(clicks[follows], views[follows])
        rows.notes.append(f"Clicks in rows of their own, joined to their views: {counts}.")
    else:
        rows.notes.append(f"Each click counts as an impression of its own, as only {counts} follow a view of the item.")
