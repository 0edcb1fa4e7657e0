"""When a DAG runs, and which day of logs a run is for."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from airflow.sdk import Asset, AssetAll, AssetOrTimeSchedule, Context, CronDataIntervalTimetable, Param
from airflow.sdk.exceptions import AirflowTimetableInvalid
from pendulum import timezone

from fairrec.config import Config
from fairrec_core.errors import InputError

BY_TIMETABLE = ("scheduled", "backfill")


def day_param() -> Param:
    return Param(None, type=["null", "string"], format="date", description="The last day of events used.")


def timetable(config: Config, cron: str | None) -> CronDataIntervalTimetable | None:
    """With intervals, a daily run's logical date is the day that it reads, so a backfill names days of logs."""
    if cron is None:
        return None
    table = CronDataIntervalTimetable(cron, timezone(config.sources.timezone))
    try:
        table.validate()
    except AirflowTimetableInvalid:
        raise InputError(
            f"{config.path}: the schedule {cron!r} is not a cron expression such as '0 2 * * *'."
        ) from None
    return table


def nightly_schedule(config: Config) -> CronDataIntervalTimetable | AssetOrTimeSchedule | AssetAll | None:
    table, assets = timetable(config, config.schedule), _all_of(config.airflow.assets)
    return AssetOrTimeSchedule(timetable=table, assets=assets) if table and assets else table or assets


def _all_of(assets: Sequence[str]) -> AssetAll | None:
    """References, because a second definition of an Asset that differs from its producer's would be inactive."""
    references = [Asset.ref(uri=one) if "://" in one else Asset.ref(name=one) for one in assets]
    return AssetAll(*references) if references else None


def day_before_run(config: Config, context: Context) -> date:
    """The last day that was over when the run became due. No retry, however late, changes it."""
    return _local_date(config, context["dag_run"].run_after) - timedelta(1)


def named_day(config: Config, context: Context) -> date | None:
    """The day that the run asks for, if any. The data interval plays no part: a manual run's is a guess."""
    if given := context["params"].get("day"):
        try:
            return date.fromisoformat(str(given))
        except ValueError:
            raise InputError(f"the parameter day is {given!r}. Write it as YYYY-MM-DD.") from None
    run, finished = context["dag_run"], day_before_run(config, context)
    if run.run_type in BY_TIMETABLE:
        return finished
    if run.logical_date is None:
        return None
    in_utc = run.logical_date.astimezone(UTC)
    # A date without a time arrives as midnight UTC, which west of Greenwich is the evening before.
    logical = in_utc.date() if in_utc.time() == time.min else _local_date(config, in_utc)
    return logical if logical <= finished else None  # the trigger form fills in the present moment


def _local_date(config: Config, moment: datetime) -> date:
    return moment.astimezone(ZoneInfo(config.sources.timezone)).date()
