"""The sections that say how a champion is looked after."""

from pydantic import Field

from fairrec_core.settings import Settings


class Retention(Settings):
    runs_days: int = Field(30, ge=0)  # for the lists, pairs, data sets and models of past runs
