"""The `model:` section for a model that is trained elsewhere. Our own entry points register both kinds."""

from typing import ClassVar, Literal

from fairrec.io.paths import Location
from fairrec_core.errors import InputError
from fairrec_core.models import ModelSettings
from fairrec_core.scoring import Model
from fairrec_core.training import Context, TrainingData


class External(ModelSettings):
    is_external: ClassVar[bool] = True

    def fit(self, data: TrainingData, context: Context) -> Model:
        raise InputError(
            f"a model of the kind {self.kind} is trained outside fairrec, and only a night takes it in. "
            "Use `fairrec run`, with gate.mode set to observe if nothing should be promoted."
        )


class Vectors(External):
    """A score is a user's vector times an item's, plus their offsets."""

    kind: str = "vectors"
    path: Location | None = None  # the folder, in which {day} stands for YYYY-MM-DD. None is the night's handover
    new_items: Literal["default", "content"] = "default"  # how an item with no vector is scored

    @property
    def encodes_items(self) -> bool:  # type: ignore[override]
        return self.new_items == "content"


class Scores(External):
    """Any ranker. Its team scores what the night asks for, and serves its remedies as a policy."""

    kind: str = "scores"

    takes_remedies: ClassVar[bool] = False
