"""The ids 007, 7 and 7.0 stay three, as users, items, requests and labels, from a CSV to the report."""

import csv
from itertools import product

import pytest
import yaml

from fairrec import load_champion, load_config, run_night
from fairrec.warehouse import Warehouse

pytestmark = pytest.mark.spark
ALIKE = ["007", "7", "7.0"]
USERS, ITEMS = (ALIKE + [str(n) for n in range(100, 100 + count)] for count in (57, 9))
CONFIG = {
    "name": "feed",
    "sources": {
        "impressions": {"path": "log.csv"},
        "items": {"path": "items.csv", "attributes": ["maker"]},
        "users": {"path": "users.csv", "attributes": ["zone", "email"]},
    },
    "model": {"kind": "ease"},
    "gate": {
        "error_budget": "per_decision",
        "rules": [{"metric": "exposure_share@10", "by": "item.maker", "min": 0.01}],
    },
}


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def test_a_whole_night_keeps_them_apart(tmp_path):
    """Every id and label reads as a number. Each of the three users clicks another third of the items.

    The items have no categories, and the config does not mention any. An email is a segment of one user.
    """
    requests = iter(ALIKE + list(range(100, 1000)))
    log = [
        (USERS[user], ITEMS[item], request, int((user + item) % 3 == 0), 1)
        for user, first in product(range(len(USERS)), range(0, len(ITEMS), 3))
        for request in [next(requests)]
        for item in range(first, first + 3)
    ]
    write(tmp_path / "log.csv", "user_id item_id request_id clicked randomized", log)
    write(tmp_path / "items.csv", "item_id maker", [(item, ALIKE[n % 3]) for n, item in enumerate(ITEMS)])
    users = [(user, ALIKE[n % 3], f"{n}@a.org") for n, user in enumerate(USERS)]
    write(tmp_path / "users.csv", "user_id zone email", users)
    (tmp_path / "fairrec.yaml").write_text(yaml.safe_dump(CONFIG))
    decision, warehouse = run_night(load_config(tmp_path / "fairrec.yaml")), Warehouse(tmp_path / "warehouse")

    def values(table, column, **equal):
        return {row[column] for row in warehouse.rows(table, **equal)}

    stored = warehouse.rows("events", columns=["user_id", "item_id", "request_id"])
    assert sorted(tuple(row.values()) for row in stored) == sorted(tuple(map(str, row[:3])) for row in log)
    assert values("splits", "item_id") == values("pairs", "clicked_item") == set(ITEMS)
    assert values("recommendations", "item_id") == set(ITEMS) and values("recommendations", "user_id") == set(USERS)

    champion = load_champion(warehouse.path, "feed")
    lists = [[item for item, _ in champion.recommend(user)] for user in ALIKE]
    assert len(set(map(tuple, lists))) == 3 and not champion.knows("07")
    for user, served in zip(ALIKE, lists, strict=True):
        assert values("recommendations", "item_id", model="release", list="served", user_id=user) == set(served)

    folder = warehouse.decision_folder("feed", decision.day, decision.run_id)
    sheet = list(csv.DictReader((folder / "metrics.csv").read_text("utf-8-sig").splitlines()))
    for attribute in ("item.maker", "user.zone"):
        for rows in (warehouse.rows("metrics"), sheet):
            by_group = [row for row in rows if row["attribute"] == attribute and row["metric"] != "ndkl@10"]
            assert {row["segment"] for row in by_group} == set(ALIKE)  # ndkl has one value for all groups
    assert all(f">{label}<" in (folder / "report.html").read_text() for label in ALIKE)
    assert not values("metrics", "segment", attribute="user.email")
    assert not any("@a.org" in path.read_text() for path in folder.iterdir())
