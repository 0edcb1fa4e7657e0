"""The `airflow:` section of a config."""

from typing import Literal

from fairrec_core.settings import Settings


class Airflow(Settings):
    tasks: Literal["per_step", "per_stage"] = "per_step"  # per_stage joins neighbouring Spark steps
