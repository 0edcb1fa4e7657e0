"""The folder of a period's record. SHA256SUMS pins every other file, so `sha256sum -c` can check it too."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from pydantic_core import to_json
from upath import UPath

from fairrec.decision.folders import write_once
from fairrec.io.files import digest_of, is_file, listing, require_format
from fairrec.io.store_errors import accessing
from fairrec.report.period import Period
from fairrec.warehouse.manifest import MANIFEST, checksums
from fairrec_core.errors import InputError

FORMAT = 1
DATA = "history.json"
PAGE = "history.html"
SUMS = "SHA256SUMS"
RESTORE = "Restore the folder from a backup, or write the record again into a new one."


@dataclass(frozen=True)
class PeriodRecord:
    """A record whose files are intact. Its fields are the keys of `--json`."""

    name: str
    first: date
    last: date
    page: str  # where it lies
    digest: str  # of SHA256SUMS, and so of the whole record
    damaged: list[str]  # the runs whose decisions did not verify when it was written


def write_period(folder: UPath, period: Period) -> PeriodRecord:
    """Write the record of `period` into `folder`, which must hold no other record or decision, and verify it."""
    from fairrec.report.period_files import render_page, render_tables

    if is_file(folder / MANIFEST):
        raise InputError(f"{folder} holds a decision. Use a new folder for the record.")
    # Without the mark, Excel guesses the encoding.
    contents = {name: text.encode("utf-8-sig") for name, text in render_tables(period).items()}
    described = {"format": FORMAT, "files": [*contents, DATA, PAGE]} | vars(period)
    contents[DATA] = to_json(described, indent=1, inf_nan_mode="null")
    contents[PAGE] = render_page(period, checksums(contents)).encode()
    contents[SUMS] = _listed(checksums(contents))
    if not write_once(folder, contents):
        raise InputError(f"{folder} holds {SUMS}, and nothing is ever overwritten. Use a new folder.")
    return verify_period(folder)


def holds_period(folder: UPath) -> bool:
    """Also if one of its files is gone."""
    return not {DATA, PAGE}.isdisjoint(listing(folder))


def verify_period(folder: UPath) -> PeriodRecord:
    """The record in `folder`. It raises InputError if a file is missing or was changed."""
    sums = _content(folder / SUMS)
    pinned = dict(line.partition("  ")[::-2] for line in sums.decode(errors="replace").splitlines())
    data = _content(folder / DATA)
    _require_pinned(folder / DATA, hashlib.sha256(data).hexdigest(), pinned)
    described = json.loads(data)
    require_format(described["format"], FORMAT, folder / DATA)
    found = {name: digest_of(folder / name) for name in described["files"]}
    for name, digest in found.items():
        _require_pinned(folder / name, digest, pinned)
    if sums != _listed(found):
        raise InputError(f"{folder / SUMS} was changed after it was written. {RESTORE}")
    return PeriodRecord(
        name=described["name"],
        first=date.fromisoformat(described["first"]),
        last=date.fromisoformat(described["last"]),
        page=str(folder / PAGE),
        digest=hashlib.sha256(sums).hexdigest(),
        damaged=[one["run_id"] for one in described["nights"] + described["live"] if one["damage"]],
    )


def _listed(digests: Mapping[str, str | None]) -> bytes:
    return "".join(f"{digest}  {name}\n" for name, digest in digests.items()).encode()


def _content(path: UPath) -> bytes:
    if not is_file(path):
        raise InputError(f"{path} is missing. {RESTORE}")
    with accessing(path):
        return path.read_bytes()


def _require_pinned(path: UPath, digest: str | None, pinned: Mapping[str, str]) -> None:
    if digest is None:
        raise InputError(f"{path} is missing. {RESTORE}")
    if digest != pinned.get(path.name):
        raise InputError(f"{path} or its line in {SUMS} was changed after it was written. {RESTORE}")
