"""Great Expectations on the events that a batch is about to commit."""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from statistics import median
from types import ModuleType
from typing import Any
from zoneinfo import ZoneInfo

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairrec.config.sources import EVENT_COLUMNS, Expectation, Quality, Volume
from fairrec.ingest.checks import Result
from fairrec.ingest.observed import ID_COLUMNS, error_in, is_average, is_count, observation
from fairrec_core.errors import InputError, suggest

_MIN_HISTORY = 3  # of the seven days before
_MIN_USERS = 10  # behind an average that is stored
_DERIVED_COUNTS = ("request_items", "known_item")


@dataclass(frozen=True)
class Check:
    name: str
    type: str
    kwargs: dict[str, Any]
    meaning: str  # what should hold, and what to do if it does not

    @property
    def blocks(self) -> bool:
        return _blocks(self.kwargs)


def _blocks(kwargs: dict[str, Any]) -> bool:
    return kwargs.get("severity") not in ("warning", "info")


def great_expectations() -> ModuleType:
    """The library, whose import takes seconds, with its usage reports off."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations

    return great_expectations


def row_checks(limits: Quality, filled: set[str], unread: set[str], *, with_catalogue: bool) -> list[Check]:
    """For events with values in the columns `filled`, with `request_items` and, given a catalogue, `known_item`.

    No log has the columns `unread`. Ours are all aggregates, which the library answers in one Spark action.
    """
    columns = {"column_set": list(EVENT_COLUMNS), "exact_match": False}
    checks = [Check("schema", "expect_table_columns_to_match_set", columns, "Events must have all their columns.")]
    non_null_share = "expect_column_proportion_of_non_null_values_to_be_between"
    for name in ("request_id", "user_id", "item_id", "clicked", "randomized"):
        checks.append(Check("not_null", non_null_share, {"column": name, "min_value": 1}, "None may be null."))
    for name in sorted({"position", "engagement"} & filled):
        bound = {"column": name, "min_value": 0}
        checks.append(Check("range", "expect_column_min_to_be_between", bound, "None may be negative."))
    # The library passes a check of values on a column that has none.
    meaning = "`quality.expectations` checks it, but no log has it. Map it under `columns`, or remove that check."
    for name in sorted(unread):
        if blocking := [_blocks(added.kwargs) for added in limits.expectations if name in added.columns]:
            severity = "critical" if any(blocking) else "warning"
            bound = {"column": name, "min_value": 0, "strict_min": True, "severity": severity}
            checks.append(Check("has_values", non_null_share, bound, meaning))

    bound = {"column": "request_items", "max_value": limits.max_request_items}
    meaning = (
        f"A request may hold {limits.max_request_items:,} items. Map `request_id` (without it a user's day is one "
        "request), remove robots from the log, or raise `quality.max_request_items`."
    )
    checks.append(Check("request_items", "expect_column_max_to_be_between", bound, meaning))
    if with_catalogue:
        bound = {"column": "known_item", "min_value": limits.min_known_items}
        meaning = (
            f"A share of {limits.min_known_items:g} of the events must show an item of `sources.items`. Update the "
            "catalogue, check that both spell ids alike (7, 007 and 7.0 differ), or lower `quality.min_known_items`."
        )
        checks.append(Check("known_items", "expect_column_mean_to_be_between", bound, meaning))
    for number, added in enumerate(limits.expectations, 1):
        checks += _added_checks(number, added)
    return checks


def _added_checks(number: int, added: Expectation) -> Iterator[Check]:
    meaning = f"It is entry {number} of `quality.expectations`."  # its kwargs can hold ids
    yield Check(added.type, added.type, dict(added.kwargs), meaning)
    listed = added.kwargs.get("value_set")
    if added.type == "expect_column_values_to_not_be_in_set" and isinstance(listed, list) and None in listed:
        # The library passes over the rows that have no value.
        kwargs = {key: value for key, value in added.kwargs.items() if key != "value_set"}
        yield Check(added.type, "expect_column_values_to_not_be_null", kwargs, f"{meaning} It rules out null.")


def volume_checks(day: date, events_on: dict[date | None, int], limits: Volume) -> list[Check]:
    """For the events of `day`. There is no check without enough history."""
    history = [events_on[earlier] for back in range(1, 8) if (earlier := day - timedelta(back)) in events_on]
    if len(history) < _MIN_HISTORY:
        return []
    usual = median(history)
    low = round(usual * limits.min_ratio)
    high = round(usual * limits.max_ratio)
    meaning = (
        f"{day} should have {low:,} to {high:,} events, as the days before it had about {usual:,.0f}. "
        "Look for late or repeated logs. If the traffic is real, widen `quality.volume` or set it to null."
    )
    return [Check("volume", "expect_table_row_count_to_be_between", {"min_value": low, "max_value": high}, meaning)]


def validate(events: DataFrame, checks: list[Check]) -> list[Result]:
    """One result for each check. One that does not suit its column, or drops out of the answer, fails and blocks.

    Raises CheckInterruptedError if Spark itself fails.
    """
    if not checks:
        return []
    gx = great_expectations()
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_spark("logs", persist=False).add_dataframe_asset("events")
    on_local_clock = events.withColumn("time", F.col("time").cast("timestamp_ntz"))  # or Python gets the machine's
    batch = asset.add_batch_definition_whole_dataframe("batch").get_batch({"dataframe": on_local_clock})
    zone = ZoneInfo(str(events.sparkSession.conf.get("spark.sql.session.timeZone")))
    expectations = [_with_bounds_in(zone, _expectation(check, place)) for place, check in enumerate(checks)]
    suite = gx.ExpectationSuite("batch", expectations)
    with _without_logging():
        answers = batch.validate(suite, result_format="BASIC").results
    by_place = {answer.expectation_config.meta["place"]: answer for answer in answers}
    return read_answers(checks, by_place, _columns_of_many_users(events, checks))


def read_answers(checks: list[Check], answers: dict[int, Any], of_many_users: Collection[str] = ()) -> list[Result]:
    """Only counts are stated, and the averages of the columns `of_many_users`."""
    results = []
    for place, check in enumerate(checks):
        answer = answers.get(place)
        named = check.kwargs.get("column")
        error = "not run" if answer is None else error_in(answer)
        success = answer is not None and answer.success is True and not error
        is_pooled = is_average(check.type) and named in of_many_users
        observed = error or observation(
            answer, is_anonymous=is_count(check.type) or named in _DERIVED_COUNTS or is_pooled
        )
        column = None if named in _DERIVED_COUNTS else named
        label = f"The check {check.name}" + (f" of {column}" if column else "")
        detail = check.type if success else f"{label} failed (observed: {observed}). {check.meaning}"
        results.append(Result(check.name, column, success, observed, detail, blocking=check.blocks or bool(error)))
    return results


def _columns_of_many_users(events: DataFrame, checks: list[Check]) -> list[str]:
    """Of those that a check averages."""
    averaged = {check.kwargs["column"] for check in checks if is_average(check.type)}
    names = sorted(averaged.intersection(EVENT_COLUMNS).difference(ID_COLUMNS))
    if not names:
        return []
    counts = [F.count_distinct(F.when(F.col(name).isNotNull(), F.col("user_id"))) for name in names]
    (users,) = events.agg(*counts).collect()
    return [name for name, count in zip(names, users, strict=True) if count >= _MIN_USERS]


@contextmanager
def _without_logging() -> Iterator[None]:
    """PySpark logs an error with the value that did not fit, and Airflow keeps what a task prints."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)


def _expectation(check: Check, place: int) -> Any:
    from great_expectations.exceptions import ExpectationNotFoundError
    from great_expectations.expectations.registry import (
        get_expectation_impl,
        list_registered_expectation_implementations,
    )

    kwargs: dict[str, Any] = check.kwargs | {"meta": {"place": place}}
    if "value_set" in kwargs and kwargs["value_set"] is None:
        raise InputError(f"quality.expectations: {check.type} has no value_set, so it cannot fail. List the values.")
    if isinstance(listed := kwargs.get("value_set"), list):
        # In SQL `99 NOT IN (1, NULL)` is null, so no row would be unexpected. Rows without a value pass anyway.
        kwargs["value_set"] = [value for value in listed if value is not None]
    try:
        return get_expectation_impl(check.type)(**kwargs)
    except ExpectationNotFoundError:
        nearest = suggest(check.type, list_registered_expectation_implementations())
        raise InputError(f"quality.expectations: there is no {check.type!r}. {nearest}") from None
    except (ValueError, TypeError) as error:
        cause = " ".join(str(error).split())
        if any(name in str(check.kwargs) for name in ID_COLUMNS):  # the library's text can quote the ids in them
            cause = "see " + ", ".join(_faulty_keys(error) or sorted(check.kwargs)) + "."
        raise InputError(f"quality.expectations: the kwargs of {check.type} are not valid: {cause}") from None


def _faulty_keys(error: Exception) -> list[str]:
    faults = error.errors() if hasattr(error, "errors") else []
    return sorted({fault["loc"][0] for fault in faults} - {"__root__"})


def _with_bounds_in(zone: ZoneInfo, expectation: Any) -> Any:
    """Spark checks rows, and takes a time without a zone for the machine's. Python checks aggregates, on the clock."""
    from great_expectations.expectations.expectation import ColumnMapExpectation

    for key in ("min_value", "max_value"):
        if isinstance(bound := getattr(expectation, key, None), datetime):
            local = bound.astimezone(zone) if bound.tzinfo else bound.replace(tzinfo=zone)
            by_row = isinstance(expectation, ColumnMapExpectation)
            setattr(expectation, key, local if by_row else local.replace(tzinfo=None))
    return expectation
