"""A name with a `surface` reads its slice of the events, and shares the rest of the warehouse. No JVM."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pytest
import yaml

from fairrec import InputError
from fairrec.config.sources import Sources
from fairrec.config.stored import decides_alike
from fairrec.config.surface import Surface
from fairrec.ingest.attributes import check_attributes
from fairrec.ingest.binding import bind, require_own_sources
from fairrec.ingest.records import File
from fairrec.operations import doctor
from fairrec.pipeline.steps.plan import plan
from fairrec.warehouse import Warehouse
from fairrec.warehouse.surfaces import Events, listable
from tests.ingest_support import march, save
from tests.operations_support import fairrec
from tests.sharing_support import check_that_surfaces_can_start_together, surface_config, write_events

SQL = "home' OR '1'='1"


@pytest.fixture
def warehouse(tmp_path):
    warehouse = Warehouse(tmp_path / "warehouse")
    busy = [("home", day, 400) for day in range(1, 6)]
    quiet = [("Search", day, 3) for day in range(1, 5)]
    write_events(warehouse, [*busy, *quiet, (SQL, 2, 1), (None, 1, 2), ("İlk Café", 3, 1), ("7", 5, 1)])
    return warehouse


@pytest.fixture
def config(tmp_path):
    return partial(surface_config, tmp_path / "warehouse", tmp_path)


def sources(folder, attributes, **others):
    return {"impressions": {"path": f"{folder}/logs/*.csv", "attributes": attributes}, **others}


@pytest.mark.parametrize(
    ("values", "days"),
    [(["search"], [1, 2, 3, 4]), ([SQL], [2]), ([None], [1]), (["İlk  Cafe\u0301"], [3]), ([7, SQL], [2, 5])],
)
def test_a_value_is_a_label_in_any_case(warehouse, values, days):
    assert Events(warehouse, Surface(where={"page": values})).days() == list(map(march, days))


def test_a_plan_goes_by_its_own_days_and_users(warehouse, config):
    home, search = (plan(config(name), warehouse) for name in ("home", "search"))
    assert (home.day, home.split) == (march(5), "time")
    assert (search.day, search.split) == (march(4), "hash")
    with pytest.raises(InputError, match=r'\(where page is "search"\) holds 4 days from 2026-03-01 to 2026-03-04'):
        plan(config("search", split={"by": "time"}), warehouse, march(5))


def test_another_slice_is_another_run(warehouse, config):
    first = plan(config("home"), warehouse)
    assert plan(config("home"), warehouse) == first
    others = [config("home", ["home", "search"]), config("home", surface=None)]
    assert len({first.run_id, *(plan(other, warehouse).run_id for other in others)}) == 3


def test_a_run_from_before_there_were_surfaces_is_found_only_without_one(config):
    plain = config("home", surface=None)
    stored = plain.model_dump(mode="json", exclude={"surface"})
    assert decides_alike(plain, stored) and not decides_alike(config("home"), stored)
    unstated = type(plain)(**plain.model_dump(exclude_unset=True, exclude={"surface"}))
    assert plain.fingerprint == unstated.fingerprint != config("home").fingerprint


@pytest.mark.parametrize("purpose", ["monitor", "compare"])
def test_runs_that_are_no_nights_keep_the_slice(warehouse, config, purpose):
    run = plan(config("search").for_purpose(purpose), warehouse)
    assert (run.day, run.config.surface) == (march(4), config("search").surface)
    assert Events(warehouse, run.surface).count() == 12


def test_a_slice_without_events_names_the_values_that_there_are(warehouse, config):
    with pytest.raises(InputError, match=r'no event where page is "hmoe".* "home" \(2,000\), "Search" \(12\), null'):
        plan(config("hmoe"), warehouse)


def test_doctor_finds_one_wrong_value_among_several_and_status_names_the_slice(warehouse, config, tmp_path):
    save(tmp_path, {"logs/a.csv": "user_id,item_id\nu,a\n"})
    path = tmp_path / "fairrec.yaml"

    def examine(*pages):
        path.write_text(yaml.safe_dump(config("feed", pages).model_dump(mode="json", exclude_unset=True)))
        return {finding.subject: finding for finding in doctor.examine(path)}

    with pytest.MonkeyPatch.context() as patch:
        for check in ("_java", "_jars"):
            patch.setattr(doctor, check, lambda *_: "")
        assert examine("nowhere")["surface"].state == "problem"
        assert 'no event where page is "serch"' in examine("home", "serch")["surface"].text
        found = examine("search")
    assert found["surface"].text == '12 events where page is "search", from 2026-03-01 to 2026-03-04'
    assert "lacks the attribute 'page'" in found["sources"].text
    assert 'Surface: the events where page is "search".' in fairrec(path, "status")


@pytest.mark.parametrize(
    ("sections", "says"),
    [
        (
            {"surface": {"where": {"user_id": "u"}}},
            "names 'user_id', but `attributes` in sources.impressions lists page",
        ),
        ({"surface": {"where": {}}}, "surface.where"),
        ({"surface": {"where": {"page": "home"}, "items": {"size": "s"}}}, "sources.items lists none"),
        ({"sources": sources("", ["Day"])}, "'Day' cannot name an attribute"),
        ({"sources": sources("", ["page"], clicks={"path": "c", "attributes": ["button"]})}, "no impressions do"),
        (
            {"quality": {"expectations": [{"type": "expect_column_to_exist", "kwargs": {"column": "pgae"}}]}},
            "events have no column 'pgae'.*page",
        ),
    ],
)
def test_a_config_that_cannot_work_is_refused(config, sections, says):
    with pytest.raises(InputError, match=says):
        config("home").with_changes(**sections)


def test_a_surface_may_list_the_catalogue_or_a_part_of_it():
    items = pa.table(
        {"item_id": ["a", "b", "c"], "size": ["short", "long", "short"], "first_day": [None, None, march(9)]}
    )

    def listed(**narrowed):
        surface = Surface(where={"page": "home"}, **narrowed)
        return items.filter(listable(items, march(1), surface))["item_id"].to_pylist()

    assert (listed(), listed(items={"size": "short"})) == (["a", "b"], ["a"])


def test_another_list_of_attributes_stops_with_the_command(warehouse, config, tmp_path):
    bind(config("home"), warehouse)
    with pytest.raises(InputError, match="fairrec job ingest --reread"):
        require_own_sources(config("home", sources=sources(tmp_path, ["page", "device"])), warehouse)


def test_whichever_surface_runs_first_may_bring_in_new_items(warehouse, config, tmp_path):
    for name in ("home", "search"):
        bind(config(name), warehouse)
    with_items = sources(tmp_path, ["page"], items={"path": f"{tmp_path}/items.csv"})
    with pytest.raises(InputError, match="from other sources"):
        require_own_sources(config("cart", sources=with_items), warehouse)
    require_own_sources(config("search", sources=with_items), warehouse)
    bind(config("search", sources=with_items), warehouse)
    require_own_sources(config("home", sources=with_items), warehouse)
    with pytest.raises(InputError, match="from other sources"):  # or the two would take turns to replace the items
        require_own_sources(config("home"), warehouse)


@pytest.mark.parametrize(("has_it", "says"), [("011", None), ("110", "unlike earlier"), ("000", "neither has any")])
def test_only_files_from_before_an_attribute_may_lack_it(has_it, says):
    logs = Sources(**sources("", ["page"]))
    blank = File("impressions", logs.impressions[0].path, "", 1, 0.0, None, "")
    files = [
        replace(blank, path=str(day), columns=("page",) * int(flag)).with_rows(Counter({march(day): 1}))
        for day, flag in enumerate(has_it, 1)
    ]
    details = [result.detail for result in check_attributes(logs, files, files)]
    assert [says in detail for detail in details] == ([True] if says else [])


def test_surfaces_can_start_together(tmp_path):
    check_that_surfaces_can_start_together(tmp_path / "warehouse", tmp_path)
