"""The `spark:` section of a config."""

from pydantic import Field

from fairrec.io.paths import Location
from fairrec_core.settings import Settings


class Spark(Settings):
    master: str = "local[*]"
    memory: str = Field("3g", pattern=r"^\d+[mg]$")  # the driver's heap, which a local run also works in
    small_data: bool = True  # starts sooner and runs slower; switch it off above some 5M events
    jars: Location | None = None  # a folder that holds the JARs already, for a machine with no network
    conf: dict[str, str | bool] = Field(default_factory=dict)  # no run stores its values
