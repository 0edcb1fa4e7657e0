"""Paths in a config."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo

PASSWORD = re.compile(r"://[^/:@\s\[]*:(?!\d+/|//)[^@\s]+@")  # urlsplit misses one with a slash, as AWS's keys have


def refuse_secrets(given: str) -> None:
    url = urlsplit(given)
    # Paths are copied into tables and reports. Azure writes container@account, which is no secret.
    if url.password or PASSWORD.search(given) or "=" in url.query:
        raise ValueError("the URL holds a password or a query. Give credentials through the environment.")


def _resolve(given: str, info: ValidationInfo) -> str:
    if "://" not in given:
        return str((Path((info.context or {}).get("folder", ".")) / Path(given).expanduser()).resolve())
    refuse_secrets(given)
    return given.rstrip("/")


Location = Annotated[str, Field(min_length=1), AfterValidator(_resolve)]  # a URL, or a path relative to the config
