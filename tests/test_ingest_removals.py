"""Which files that are gone take their rows with them, and which configs may fill a warehouse."""

import shutil
from collections import Counter
from dataclasses import replace
from datetime import date

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from fairrec.config.sources import Sources
from fairrec.ingest.binding import bind, require_own_sources, require_own_tables
from fairrec.ingest.judging import skipped_days
from fairrec.ingest.migration import stand_ins
from fairrec.ingest.records import File, State, write_files
from fairrec.ingest.removals import Overlap, Removals
from fairrec.warehouse import Warehouse
from fairrec_core.errors import InputError
from tests.ingest_support import march, settings

SOURCES = Sources(impressions={"path": "/logs/{day}"})
DAY = 86_400


def file(day, name="a", rows=100, written=None, folder="/logs"):
    mtime = (written or day) * DAY
    days = {"days": (march(day),), "rows": (rows,)}
    return File("impressions", "/logs/{day}", f"{folder}/{march(day)}/{name}", 1, mtime, march(day), "", **days)


def replaced(absent, unchanged, added=(), *, repeated=0, lost_its_start=False, reread=False, sources=SOURCES):
    def compare(old, new):
        return {one.id: Overlap(sum(one.rows), repeated, lost_its_start) for one in old}

    removals = Removals(sources, [*unchanged, *added], list(added), [], compare, reread, "COMMAND")
    return sorted(one.path.replace("2026-03-0", "") for one in removals.replaced(absent))


def test_retention_erases_nothing():
    assert replaced([file(1), file(2)], [file(3)]) == []
    assert replaced([file(1)], [file(1, "late", written=3), file(2)]) == []
    assert replaced([file(2)], [file(1, written=5), file(2, "late", written=4)]) == []  # by age
    assert replaced([file(2)], [file(1), file(3)]) == []  # a whole day
    assert replaced([file(1)], [file(2)], [file(1, "late", rows=10)]) == []
    uploaded = [file(day, name, written=9) for day in (1, 2) for name in "ab"]
    assert replaced(uploaded[::2], uploaded[1::2]) == []


def test_each_series_of_files_has_its_own_retention():
    assert replaced([file(5, folder="/eu")], [file(1), file(5), file(6, folder="/eu")]) == []
    assert replaced([file(5, "eu")], [file(1, "us"), file(5, "us"), file(6, "eu")]) == []


def test_a_row_that_the_next_export_repeats_does_not_replace_the_last():
    following = replace(file(2), days=(march(1), march(2)), rows=(1, 100))
    assert replaced([file(1)], [], [following], repeated=1) == []


def test_a_delta_table_whose_oldest_rows_are_deleted_keeps_their_events():
    old, rewritten = (replace(file(1, name, rows), table="/logs") for name, rows in (("a", 100), ("b", 60)))
    assert replaced([old], [file(2)], [rewritten], repeated=60, lost_its_start=True) == []
    assert replaced([old], [file(2)], [rewritten], repeated=60) == ["/logs/1/a"]


def test_a_late_file_that_repeats_a_few_rows_does_not_replace_an_expired_day():
    expired = replace(file(1), state=State.REMOVED)
    assert replaced([expired], [file(2)], [file(1, "late", rows=10)], repeated=10) == []
    assert replaced([expired], [file(2)], [file(1, "late")]) == []
    assert replaced([expired], [file(2)], [file(1, "again")], repeated=90) == ["/logs/1/a"]


def test_a_file_that_was_withdrawn_or_sent_again_takes_its_rows():
    assert replaced([file(2, "bots")], [file(1), file(2)]) == ["/logs/2/bots"]
    assert replaced([file(2)], [file(1)], [file(2, "other ids")]) == ["/logs/2/a"]
    assert replaced([replace(file(2), state=State.REMOVED)], [file(1)], [file(2, "fixed", 40)]) == ["/logs/2/a"]
    assert replaced([file(1)], [], [file(1, "again")], repeated=80) == ["/logs/1/a"]
    assert replaced([file(1)], [], [file(1, "without bots", rows=30)], repeated=30) == ["/logs/1/a"]


def test_a_first_day_with_other_events_under_another_name_is_left_to_the_user():
    case = [file(1)], [file(2)], [file(1, "b")]
    with pytest.raises(InputError, match=r"01/a is gone, and .*01/b is new.*COMMAND.*removed_files: keep"):
        replaced(*case)
    assert replaced(*case, reread=True) == ["/logs/1/a"]
    assert replaced(*case, sources=SOURCES.model_copy(update={"removed_files": "keep"})) == []


@pytest.mark.parametrize(("expired", "kept"), [("/random", [1, 2]), (None, [])])
def test_the_migration_keeps_the_days_of_a_source_that_has_expired_as_a_whole(tmp_path, expired, kept):
    warehouse = Warehouse(tmp_path)
    write_deltalake(
        warehouse.uri("events"), pa.table({"day": [march(1), march(2)] * 150, "n": [0] * 300}), partition_by="day"
    )
    present = [file(1), file(2)]
    known = present + [replace(file(1, folder=expired), source=expired, day=None)] * bool(expired)
    assert sorted(one.day.day for one in stand_ins(warehouse, known, [], present) if one.state == "reading") == kept


@pytest.mark.parametrize(("strays", "day"), [({}, march(7)), ({march(6): 1}, None), ({date(2037, 1, 1): 1}, None)])
def test_a_few_stray_rows_hide_no_missing_day(strays, day):
    before = Counter({march(day): 100 for day in range(1, 6)} | strays)
    (result,) = skipped_days(settings(impressions={"path": "logs"}), before, before + Counter({march(7): 100}), day)
    assert result.blocking and "missing_days: [2026-03-06]" in result.detail


@pytest.fixture
def bound(tmp_path):
    def config(name="feed", folder=tmp_path / "project", **changes):
        paths = {"impressions": "log.csv", "items": "items.csv"} | changes
        return settings(name=name, **{kind: {"path": f"{folder}/{path}"} for kind, path in paths.items()})

    warehouse = Warehouse(tmp_path / "project" / "warehouse")
    warehouse.create()
    bind(config(), warehouse)
    return config, warehouse


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("other", {"impressions": "other.csv"}),
        ("other", {"items": "other.csv"}),
        ("other", {"users": "other.csv"}),
        ("feed", {"impressions": "other.csv"}),
        ("feed", {"clicks": "other.csv"}),
    ],
)
def test_a_config_with_other_sources_is_refused(bound, name, changes):
    config, warehouse = bound
    with pytest.raises(InputError, match=r"filled by feed from other sources.*other\.csv.*of its own.*--reread"):
        require_own_sources(config(name, **changes), warehouse)


def test_configs_may_share_it_and_only_the_first_may_change_the_catalogue(bound):
    config, warehouse = bound
    require_own_sources(config("other"), warehouse)
    bind(config("other"), warehouse)
    require_own_sources(config(items="new.csv"), warehouse)
    bind(config(items="new.csv"), warehouse)
    with pytest.raises(InputError, match=r"new\.csv"):
        require_own_sources(config("other"), warehouse)


def test_of_the_files_of_one_name_those_that_shared_the_sources_may_change_them(bound):
    config, warehouse = bound

    def saved_as(file, **changes):
        saved = config(**changes)
        saved._path = file
        return saved

    for file in ("plain.yaml", "repaired.yaml"):
        bind(saved_as(file), warehouse)
    require_own_sources(saved_as("repaired.yaml", items="new.csv"), warehouse)
    with pytest.raises(InputError, match=r"new\.csv"):
        require_own_sources(saved_as("copy.yaml", items="new.csv"), warehouse)


def test_a_project_may_move_as_a_whole(bound, tmp_path):
    config, _ = bound
    moved = Warehouse(shutil.copytree(tmp_path / "project", tmp_path / "moved") / "warehouse")
    require_own_sources(config("other", tmp_path / "moved"), moved)
    require_own_sources(config("other"), moved)
    with pytest.raises(InputError, match="elsewhere"):
        require_own_sources(config("other", tmp_path / "elsewhere"), moved)


def test_a_teams_own_table_of_users_is_not_taken_for_ours(bound):
    _, warehouse = bound
    write_files(warehouse, [file(1)])
    require_own_tables(warehouse)
    write_deltalake(warehouse.uri("users"), pa.table({"name": ["Ann"]}))
    with pytest.raises(InputError, match="users is a table that fairrec did not make"):
        require_own_tables(warehouse)
