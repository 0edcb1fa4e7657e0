"""What a team says about its model, in model.json."""

import json
from datetime import date
from pathlib import Path
from typing import Any, Self

from pydantic import StrictBool
from upath import UPath

from fairrec.config.validation import validated
from fairrec.io.files import digest_of
from fairrec.registry.artifacts import Artifact, is_readable
from fairrec.warehouse.boundaries import TrainingCoverage
from fairrec_core.errors import InputError
from fairrec_core.settings import Settings

STATEMENT = "model.json"


class Statement(Settings):
    trained_through: date  # the last day of events that went into training or tuning
    left_out: StrictBool = False  # neither saw a row of the night's `leave_out`

    @classmethod
    def of(cls, given: Any, where: object) -> Self:
        try:
            return validated(cls, given, where)
        except InputError as error:
            raise InputError(f"{error}\nA statement holds {', '.join(cls.model_fields)}.") from None

    @classmethod
    def read(cls, path: UPath) -> Self:
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not JSON: {error}. Write it again.") from None
        return cls.of(content, path)

    def seen(self, held_out: TrainingCoverage) -> TrainingCoverage:
        """`held_out` is what a night keeps from training. Without the team's word, the model has seen all of it."""
        if self.left_out:
            return held_out.model_copy(update={"through": self.trained_through})
        return TrainingCoverage(by=held_out.by, through=self.trained_through)

    @property
    def disclosure(self) -> str:
        held_out = "and left out the gate's data" if self.left_out else "and not that it left out the gate's data"
        return (
            f"The model was trained outside fairrec. Its team states that it saw events up to {self.trained_through}, "
            f"{held_out}. fairrec cannot check that."
        )


class ArtifactStatement(Statement, Artifact):
    @classmethod
    def about(cls, uri: str, digest: str | None, trained_through: date | str, left_out: bool) -> Self:
        """A path may be relative, and needs no digest."""
        if is_readable(uri):
            uri = uri if "://" in uri else str(Path(uri).resolve())
            if (digest := digest or digest_of(uri)) is None:
                raise InputError(f"{uri} does not exist. Save the model there first.")
        elif digest is None:
            raise InputError(f"fairrec cannot read {uri}, so it cannot work out the digest. Give that too.")
        given = {"uri": uri, "digest": digest, "trained_through": trained_through, "left_out": left_out}
        return cls.of(given, "the model's statement")

    @property
    def artifact(self) -> Artifact:
        return Artifact(uri=self.uri, digest=self.digest)
