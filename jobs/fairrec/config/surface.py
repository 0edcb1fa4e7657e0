"""The `surface:` section: a name's slice of the events that several names share."""

import json
import unicodedata

from pydantic import Field, field_validator

from fairrec.io.read_options import Condition
from fairrec_core.settings import Settings


class Surface(Settings):
    where: Condition = Field(min_length=1)  # the events, by attributes of the impressions
    items: Condition = Field(default_factory=dict)  # what it may list beside the items that it has shown

    @field_validator("where", "items")
    @classmethod
    def _as_labels_are_stored(cls, condition: Condition) -> Condition:
        return {
            name: tuple(_label(value) if isinstance(value, str) else value for value in values)
            for name, values in condition.items()
        }

    def __str__(self) -> str:
        return in_words(self.where)


def _label(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def in_words(condition: Condition) -> str:
    """For a message.

    >>> in_words({"page": ("home", None), "slot": (1,)})
    'page is "home" or null, and slot is 1'
    """
    return ", and ".join(f"{name} is {' or '.join(map(quoted, values))}" for name, values in condition.items())


def quoted(value: object) -> str:
    """As a config would have it."""
    return json.dumps(value, ensure_ascii=False)
