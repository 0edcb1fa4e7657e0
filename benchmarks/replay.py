"""Real logs as a row of days, and how lists that were made on one night score on the day after."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.harness import research_data
from fairrec_core.data import incidence

K = 10
DISCOUNTS = 1 / np.log2(np.arange(2, K + 2))
PARTS = 10
FIRST_PART = date(2000, 1, 1)


@dataclass
class Replay:
    """A log, whose ids are whole numbers and serve as codes too.

    Args:
        name: For the results.
        events: The columns user_id, item_id, clicked and day.
        nights: Those whose lists are scored. The defaults of `auto` were set on the days up to the first one.
        sections: What a config says to read the same log.
    """

    name: str
    events: pd.DataFrame
    nights: list[date]
    sections: dict[str, Any]

    @cached_property
    def shape(self) -> tuple[int, int]:
        return self.events.user_id.max() + 1, self.events.item_id.max() + 1

    def clicks(self, last: date, first: date = date.min) -> sparse.csr_array:
        rows = self.events[self.events.clicked & self.events.day.between(first, last)]
        return incidence(rows.user_id.to_numpy(), rows.item_id.to_numpy(), self.shape)

    def positives(self, night: date) -> sparse.csr_array:
        """The next day's clicks on items that the user had not clicked before."""
        day = night + timedelta(1)
        return self.clicks(day, day) > self.clicks(night)

    def judged_users(self, night: date) -> np.ndarray:
        return np.flatnonzero(np.diff(self.positives(night).indptr))

    def ndcg(self, night: date, lists: np.ndarray) -> np.ndarray:
        """Of each of `judged_users`, who have a row of K items each."""
        positives = self.positives(night)[self.judged_users(night)]
        hits = positives[np.arange(len(lists))[:, None], lists].toarray()
        return hits @ DISCOUNTS / DISCOUNTS.cumsum()[np.minimum(np.diff(positives.indptr), K) - 1]


def kuairand() -> Replay:
    """Its last seven days are served."""
    folder = research_data("kuairand").resolve()
    log = pd.concat(map(pd.read_csv, folder.glob("log_standard_*.csv*")))
    day = pd.to_datetime(log.time_ms, unit="ms", utc=True).dt.tz_convert("Asia/Shanghai").dt.date
    events = pd.DataFrame({"user_id": log.user_id, "item_id": log.video_id, "clicked": log.is_click > 0, "day": day})
    columns = {"item_id": "video_id", "time": "time_ms", "clicked": "is_click", "engagement": "play_time_ms"}
    sources = {
        "timezone": "Asia/Shanghai",
        "impressions": {"path": f"{folder}/log_standard_*.csv*", "columns": columns},
        "items": {
            "path": f"{folder}/video_features_basic_*.csv*",
            "columns": {"item_id": "video_id", "categories": "tag"},
            "separator": ",",
        },
    }
    return Replay("kuairand", events, [day.max() - timedelta(back) for back in range(7, 0, -1)], {"sources": sources})


def movielens(folder: Path) -> Replay:
    """Each tenth of the ratings, in the order of time, is spread over one day. The last five are served."""
    names = ["user_id", "item_id", "rating", "time"]
    log = pd.read_csv(research_data("movielens-100k") / "u.data", sep="\t", names=names)
    log = log.sort_values("time", kind="stable", ignore_index=True)
    log["time"] = pd.Timestamp(FIRST_PART, tz="UTC") + pd.to_timedelta(log.index * PARTS * 86_400 // len(log), "s")
    if not (path := folder / "ratings.parquet").exists():  # or a resumed run would ingest it again
        log.to_parquet(path, coerce_timestamps="us")
    events = log.assign(clicked=log.rating >= 4, day=log.time.dt.date)
    nights = [FIRST_PART + timedelta(part) for part in range(4, PARTS - 1)]
    return Replay(
        "movielens", events, nights, {"sources": {"impressions": {"path": str(path), "clicked_from_rating": 4}}}
    )
