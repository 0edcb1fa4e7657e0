"""Takes forgotten users out of the stored outcomes of steps, where a message about bad input can quote a row."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from pydantic import ValidationError
from upath import UPath

from fairrec.io.files import files_below, write_json
from fairrec.pipeline.context import StepResult
from fairrec.pipeline.outputs import Output
from fairrec.warehouse import Warehouse

CLEARED = "A note that named a forgotten user was removed."
_ESCAPED_SPACE = re.compile(r"\\[tnr]|\\xa0")  # as `repr` quotes a row
_WORD = re.compile(r"[^\W_]+")  # an underscore ends one, as a request's id can embed its user's


def clear_notes(warehouse: Warehouse, user_ids: Collection[str]) -> None:
    """The whole note goes, as the rest of a quoted row is that user's data too."""
    results = dict(_results(warehouse))
    words = {word for result in results.values() for note in result.notes for word in _words(note)}
    spellings = {spelling for user_id in user_ids for spelling in (user_id, repr(user_id)[1:-1])}
    suspects = [spelling for spelling in spellings if words.issuperset(_words(spelling))]  # there can be millions
    for path, result in results.items():
        notes = [CLEARED if any(_names(note, one) for one in suspects) else note for note in result.notes]
        if notes != result.notes:
            write_json(path, result.model_copy(update={"notes": notes}))


def _results(warehouse: Warehouse) -> Iterator[tuple[UPath, StepResult]]:
    for path in files_below(warehouse.path / "work"):
        if path.suffix == ".json":
            with suppress(FileNotFoundError, ValidationError):  # a step has started again, or the file is not ours
                result: StepResult[Output] = StepResult.model_validate_json(path.read_bytes())
                if result.model_fields_set == StepResult.model_fields.keys():
                    yield path, result


def _words(text: str) -> list[str]:
    return _WORD.findall(text) + _WORD.findall(_ESCAPED_SPACE.sub(" ", text))


def _names(note: str, user_id: str) -> bool:
    whole = re.compile(rf"(?<![^\W_]){re.escape(user_id)}(?![^\W_])")
    return any(whole.search(text) for text in (note, _ESCAPED_SPACE.sub(" ", note)))
