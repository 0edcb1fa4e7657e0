"""Great Expectations on the events that a batch is about to commit."""

import os
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from statistics import median
from types import ModuleType
from typing import Any
from zoneinfo import ZoneInfo

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fairrec.config.sources import EVENT_COLUMNS, Quality, Volume
from fairrec.ingest.checks import Result
from fairrec_core.errors import InputError, suggest

_MIN_HISTORY = 3  # of the seven days before


@dataclass(frozen=True)
class Check:
    name: str
    type: str
    kwargs: dict[str, Any]
    meaning: str  # what should hold, and what to do if it does not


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
    for name in sorted(name for name in unread if any(name in added.columns for added in limits.expectations)):
        bound = {"column": name, "min_value": 0, "strict_min": True}
        meaning = "`quality.expectations` checks it, but no log has it. Map it under `columns`, or remove that check."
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
    return checks + [
        Check(added.type, added.type, dict(added.kwargs), f"`quality.expectations` asks for {added.kwargs}.")
        for added in limits.expectations
    ]


def volume_checks(day: date, events_on: dict[date | None, int], limits: Volume) -> list[Check]:
    """For the events of `day`. There is no check without enough history."""
    history = [events_on[earlier] for back in range(1, 8) if (earlier := day - timedelta(back)) in events_on]
    if len(history) < _MIN_HISTORY:
        return []
    usual = median(history)
    low, high = round(usual * limits.min_ratio), round(usual * limits.max_ratio)
    meaning = (
        f"{day} should have {low:,} to {high:,} events, as the days before it had about {usual:,.0f}. "
        "Look for late or repeated logs. If the traffic is real, widen `quality.volume` or set it to null."
    )
    return [Check("volume", "expect_table_row_count_to_be_between", {"min_value": low, "max_value": high}, meaning)]


def validate(events: DataFrame, checks: list[Check]) -> list[Result]:
    """One result for each check. A check that raises an error, or drops out of the library's answer, has failed."""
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
    answers = batch.validate(suite, result_format="BASIC").results
    return read_answers(checks, {answer.expectation_config.meta["place"]: answer for answer in answers})


def read_answers(checks: list[Check], answers: dict[int, Any]) -> list[Result]:
    results = []
    for place, check in enumerate(checks):
        answer = answers.get(place)
        success = answer is not None and answer.success is True and not _error(answer)
        observed = "not run" if answer is None else _error(answer) or _observed(answer)
        column = check.kwargs["column"] if check.kwargs.get("column") in EVENT_COLUMNS else None
        label = f"The check {check.name}" + (f" of {column}" if column else "")
        detail = check.type if success else f"{label} failed (observed: {observed}). {check.meaning}"
        results.append(Result(check.name, column, success, observed, detail))
    return results


def _expectation(check: Check, place: int) -> Any:
    from great_expectations.exceptions import ExpectationNotFoundError
    from great_expectations.expectations.registry import (
        get_expectation_impl,
        list_registered_expectation_implementations,
    )

    try:
        return get_expectation_impl(check.type)(**{**check.kwargs, "meta": {"place": place}})
    except ExpectationNotFoundError:
        nearest = suggest(check.type, list_registered_expectation_implementations())
        raise InputError(f"quality.expectations: there is no {check.type!r}. {nearest}") from None
    except (ValueError, TypeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"quality.expectations: the kwargs of {check.type} are not valid: {cause}") from error


def _with_bounds_in(zone: ZoneInfo, expectation: Any) -> Any:
    """Spark checks rows, and takes a time without a zone for the machine's. Python checks aggregates, on the clock."""
    from great_expectations.expectations.expectation import ColumnMapExpectation

    for key in ("min_value", "max_value"):
        if isinstance(bound := getattr(expectation, key, None), datetime):
            local = bound.astimezone(zone) if bound.tzinfo else bound.replace(tzinfo=zone)
            by_row = isinstance(expectation, ColumnMapExpectation)
            setattr(expectation, key, local if by_row else local.replace(tzinfo=None))
    return expectation


def _error(answer: Any) -> str | None:
    """The library reports an error either directly or under the metric that raised it."""
    info = answer.exception_info or {}
    reports = [info] if "raised_exception" in info else info.values()
    messages = (report["exception_message"] for report in reports if report["raised_exception"])
    return next((f"error: {message}".splitlines()[0][:300] for message in messages), None)


def _observed(answer: Any) -> str:
    if "unexpected_count" in answer.result:
        return f"{answer.result['unexpected_count']} unexpected"
    return str(answer.result.get("observed_value", "as expected" if answer.success else "not as expected"))[:300]
