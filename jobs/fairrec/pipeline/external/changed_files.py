"""Notices that a team's files differ from those that a run took in, so that no verdict outlives its model."""

from fairrec.external.kinds import External
from fairrec.io.files import digest_of
from fairrec.pipeline import graph
from fairrec.pipeline.context import RunContext
from fairrec_core.errors import InputError
from fairrec_core.models import MODELS


def has_taken_in(night: RunContext) -> bool:
    trained = night.find_output(graph.TRAIN)
    return bool(trained and trained.digests)


def changed_input(night: RunContext) -> str | None:
    """A file of the team's that differs from what the run took in. One that was cleared away has not changed."""
    outputs = [output for output in (night.find_output(graph.TRAIN), night.find_output(graph.SCORE)) if output]
    if not outputs and night.is_decided and _is_external(night.run.section("model")["kind"]):
        return f"the record in {night.folder}"  # retention took it, so nothing shows that the model is the same
    digests = {path: digest for output in outputs for path, digest in output.digests.items()}
    return next((path for path, digest in digests.items() if digest_of(path) not in (digest, None)), None)


def _is_external(kind: str) -> bool:
    return kind in MODELS.targets and issubclass(MODELS[kind], External)


def require_same_input(night: RunContext) -> None:
    if not night.is_decided:
        night.run.require_secret_settings()
    if path := changed_input(night):
        raise InputError(
            f"{path} changed after run {night.run.run_id} took the model in, so that run says nothing of the model "
            "as it is now. Start the night again from `plan`, which gives it a new run."
        )
