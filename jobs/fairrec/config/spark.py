"""The `spark:` section of a config."""

import re

from pydantic import Field, field_validator

from fairrec.config.paths import Location
from fairrec_core.settings import Settings

SECRET = re.compile(r"secret|password|token|(access|account|encryption|private)[._]?key", re.IGNORECASE)
NAMES_A_SECRET = re.compile(r"spark\.kubernetes\.(.+\.(secretKeyRef|secrets)\.|container\.image\.pullSecrets)")


class Spark(Settings):
    master: str = "local[*]"
    memory: str = Field("3g", pattern=r"^\d+[mg]$")  # the driver's heap, which a local run also works in
    small_data: bool = True  # starts sooner and runs slower; switch it off above some 5M events
    jars: Location | None = None  # a folder that holds the JARs already, for a machine with no network
    conf: dict[str, str | bool] = Field(default_factory=dict)

    @field_validator("conf")
    @classmethod
    def _holds_no_secret(cls, conf: dict[str, str | bool]) -> dict[str, str | bool]:
        for key, value in conf.items():
            names = [key, *re.findall(r"[\w.]+(?==)", str(value))]  # as in -Daws.secretAccessKey=…
            if any(map(SECRET.search, names)) and not NAMES_A_SECRET.match(key):
                raise ValueError(
                    f"{key} looks like a credential, and the config is stored with every run. "
                    "Set it in the environment or in spark-defaults.conf."
                )
        return conf
