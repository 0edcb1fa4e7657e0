"""Which files there are, and which of them the warehouse has not read yet. No Spark."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any
from urllib.parse import unquote

from deltalake import DeltaTable
from fsspec.core import url_to_fs
from fsspec.utils import glob_translate
from upath import UPath

from fairrec.config.sources import Source, Sources
from fairrec.files import reaching
from fairrec.readers.tables import reading
from fairrec_core.errors import InputError

LOGS = ("impressions", "clicks")
_ANY_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def digest(*parts: object) -> str:
    return hashlib.sha256(":".join(map(str, parts)).encode()).hexdigest()


def scheme_of(path: str) -> str:
    """
    >>> scheme_of("s3://logs/a.csv"), scheme_of("/logs/a.csv")
    ('s3://', '')
    """
    return path.removesuffix(path.split("://")[-1])


@dataclass(frozen=True)
class File:
    """A row of the table `files`."""

    kind: str  # impressions, clicks, items or users
    source: str  # the path in the config
    path: str
    size: int
    mtime: float  # seconds since 1970
    day: date | None  # what {day} stood for
    settings: str  # a digest of how it was read
    table: str | None = None  # the Delta table that it is part of
    version: int | None = None  # of that table
    columns: tuple[str, ...] = ()  # ours, once it is read

    @property
    def id(self) -> str:
        return digest(self.kind, self.path)

    @property
    def state(self) -> tuple[object, ...]:
        """A file is read again when this changes. Logs only add up, so new settings apply to new logs alone."""
        content = (self.kind, self.path, self.size, self.mtime)
        return content if self.kind in LOGS else (*content, self.settings, self.version)


@dataclass(frozen=True)
class Feed:
    """The files of one source that are to be read."""

    kind: str
    source: Source
    files: list[File]


def discover(sources: Sources, known: list[File], day: date | None) -> list[Feed]:
    """New and changed logs, and all files of the items or the users if any of theirs changed."""
    named = [("impressions", source) for source in sources.impressions]
    others = {"clicks": sources.clicks, "items": sources.items, "users": sources.users}
    feeds = []
    for kind, source in [*named, *((kind, source) for kind, source in others.items() if source)]:
        find = _new_logs if kind in LOGS else _changed_snapshot
        with reaching(source.path):
            files = find(kind, source, sources, [file for file in known if file.kind == kind], day)
        if files:
            feeds.append(Feed(kind, source, files))

    paths = Counter(file.path for feed in feeds if feed.kind == "impressions" for file in feed.files)
    if twice := [path for path, count in paths.items() if count > 1]:
        raise InputError(f"{twice[0]} matches more than one source of impressions. Narrow their paths.")
    if not paths and not any(file.kind == "impressions" for file in known):
        raise InputError(f"no file matches {' or '.join(source.path for _, source in named)}. Check the path.")
    return feeds


def _new_logs(kind: str, source: Source, sources: Sources, known: list[File], day: date | None) -> list[File]:
    own = [file for file in known if file.source == source.path]
    last = max((file.day for file in own if file.day), default=None)
    end = day or sources.today() - timedelta(1)
    start = last and min(last, end) - timedelta(sources.late_days)
    end += timedelta(kind == "clicks")  # a day's last clicks are logged after midnight
    found = _list(kind, source, sources.timezone, start, end)

    due = day if "{day}" in source.path else None
    if not source.optional and not any(due in (None, file.day) for file in [*found, *own]):
        raise _nothing_at(kind, source.path.replace("{day}", str(due or "{day}")))
    read = {file.state for file in known}
    return [file for file in found if file.state not in read]


def _changed_snapshot(kind: str, source: Source, sources: Sources, known: list[File], day: date | None) -> list[File]:
    """With {day} in the path the newest day counts, so that a backfill does not turn the catalogue back."""
    last = max((file.day for file in known if file.day and file.source == source.path), default=None)
    found = _list(kind, source, sources.timezone, last, None)
    if not found and not source.optional:
        raise _nothing_at(kind, source.path)
    newest = max((file.day for file in found if file.day), default=None)
    found = [file for file in found if file.day == newest]
    return [] if {file.state for file in found} == {file.state for file in known} else found


def _nothing_at(kind: str, path: str) -> InputError:
    return InputError(f"no file matches {path}. If the {kind} are late, run again later. Else check the path.")


def _list(kind: str, source: Source, timezone: str, start: date | None, end: date | None) -> list[File]:
    """The source's files, from `start` to `end` where its path has {day}."""
    settings = digest(source.model_dump_json(exclude={"path", "optional"}, exclude_defaults=True), timezone)
    try:
        fs, pattern = url_to_fs(source.path)
    except (ValueError, ImportError) as error:
        raise InputError(f"cannot read {source.path}: {error}. Check the path of the {kind}.") from None
    fs.invalidate_cache()
    scheme = scheme_of(source.path).removeprefix("file://")
    files = []
    for day, match in _matches(fs, pattern, start, end):
        file = File(kind, source.path, scheme + match["name"], 0, 0.0, day, settings)
        if match["type"] != "directory":
            members = [match]
        elif source.format == "delta" or fs.exists(f"{match['name']}/_delta_log"):
            files += _delta_files(file)
            continue
        else:
            below = fs.find(match["name"], detail=True).values()
            members = [info for info in below if not re.search(r"/[._]", info["name"].removeprefix(match["name"]))]
        files += [replace(file, path=scheme + info["name"], size=info["size"], mtime=_mtime(info)) for info in members]
    return sorted({file.path: file for file in files}.values(), key=lambda file: file.path)


def _matches(fs: Any, pattern: str, start: date | None, end: date | None) -> Iterator[tuple[date | None, dict]]:
    if "{day}" not in pattern:
        yield from ((None, info) for info in _glob(fs, pattern))
    elif start and end:  # a few listings, however long the history
        for day in (start + timedelta(offset) for offset in range((end - start).days + 1)):
            yield from ((day, info) for info in _glob(fs, pattern.replace("{day}", str(day))))
    else:
        dated = re.compile(glob_translate(pattern).replace(re.escape("{day}"), f"({_ANY_DAY})"))
        for info in _glob(fs, pattern.replace("{day}", _ANY_DAY)):
            try:
                day = date.fromisoformat(found[1] if (found := dated.match(info["name"])) else "")
            except ValueError:  # such as 0000-00-00
                continue
            if (start or day) <= day <= (end or day):
                yield day, info


def _glob(fs: Any, pattern: str) -> list[dict]:
    """A wildcard passes over markers and unfinished files, such as _SUCCESS and .part-0.crc."""
    if fs.exists(pattern):
        return [fs.info(pattern)]
    return [info for name, info in fs.glob(pattern, detail=True).items() if not re.search(r"/[._][^/]*$", name)]


def _delta_files(root: File) -> list[File]:
    with reading(UPath(root.path), "delta"):
        table = DeltaTable(root.path)
        added = table.get_add_actions(flatten=True)
    columns = (added.column(name).to_pylist() for name in ("path", "size_bytes", "modification_time"))
    member = replace(root, table=root.path, version=table.version())
    return [
        replace(member, path=f"{root.path}/{unquote(path)}", size=size, mtime=milliseconds / 1000)
        for path, size, milliseconds in zip(*columns, strict=True)
    ]


def _mtime(info: dict) -> float:
    changed = info.get("mtime") or info.get("LastModified") or info.get("last_modified") or 0
    # An object store gives milliseconds in a listing, but only seconds for a single file.
    return changed.replace(microsecond=0).timestamp() if isinstance(changed, datetime) else float(changed)
