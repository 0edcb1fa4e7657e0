"""The sections that say how a champion is looked after."""

from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator

from fairrec.config.spark import SECRET
from fairrec_core.settings import Settings

SQLITE = "sqlite:///"


class Retention(Settings):
    runs_days: int = Field(30, ge=0)  # for the lists, pairs, data sets and models of past runs
    unfinished_days: int = Field(3, ge=0)  # a run without a verdict counts as given up after this long at rest
    rollbacks: int = Field(3, ge=0)  # so many earlier champions stay, however old they are


class Monitor(Settings):
    max_age_days: int | None = Field(14, ge=0)  # since the last day of events that the champion has seen


class Mlflow(Settings):
    tracking_uri: str = Field(min_length=1)
    experiment: str | None = None  # both default to the config's name
    model: str | None = None

    @field_validator("tracking_uri")
    @classmethod
    def _resolve(cls, uri: str, info: ValidationInfo) -> str:
        url = urlsplit(uri)
        if url.password or SECRET.search(url.query):
            raise ValueError("the URL holds a credential, and the config is stored. Give it through the environment.")
        if uri.startswith(SQLITE):
            return f"{SQLITE}{Path((info.context or {}).get('folder', '.'), uri.removeprefix(SQLITE)).resolve()}"
        return uri
