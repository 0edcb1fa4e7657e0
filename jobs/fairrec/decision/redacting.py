"""Turns a decision of format 1 into one of format 2, which holds no sums and no small segment.

A later decision of either format loses the figures of earlier nights that have been withheld since.
The folder verifies after every single write. A first manifest pins only the files that are ready, and a second all.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from upath import UPath

from fairrec.decision import format1
from fairrec.decision.figures import differences
from fairrec.decision.folders import FIGURES, FILES, REPORT, RULES, SUMMARY, SUMS, remove_drafts
from fairrec.decision.record import Decision, description_of, figures_of, pages_of
from fairrec.io.files import digest_of, exists, listing, remove, write_whole
from fairrec.warehouse import manifest as manifests
from fairrec_core.errors import InputError
from fairrec_core.evidence.withholding import publish
from fairrec_core.gate import RuleResult, decide

COPIED_AS = {REPORT: ".html", SUMMARY: ".md"}
ESTIMATES = ("value", "low", "high")
# By day, as YYYY-MM-DD, and by rule: the numbers that may still be shown. Any other rule's figures all stay.
Published = Mapping[tuple[str, str], Collection[float | None]]


def may_need_redaction(folder: UPath, published: Published) -> bool:
    """A quick look, which needs no lock."""
    if not manifests.has_manifest(folder):
        return any(SUMS in name for name in listing(folder))
    try:
        manifest = manifests.read_manifest(folder)
    except InputError:
        return True
    return _tells_too_much(manifest, published) or _is_half_done(manifest)


def _tells_too_much(manifest: Mapping[str, Any], published: Published) -> bool:
    return manifest["format"] == 1 or any(_is_withheld(row, published) for row in manifest["trend"])


def _is_withheld(row: Mapping[str, Any], published: Published) -> bool:
    allowed = published.get((str(row["day"]), row["rule"]))
    return allowed is not None and any(row[name] is not None and row[name] not in allowed for name in ESTIMATES)


def _is_half_done(manifest: Mapping[str, Any]) -> bool:
    return "redaction" in manifest and not manifest["redaction"]["finished"]


def redact(folder: UPath, copies: Collection[UPath], published: Published) -> bool:
    """Whether there was anything to do. `copies` are where its report and summary may lie, without their suffixes."""
    if not manifests.has_manifest(folder):
        _clear_unfinished(folder)
        return False
    try:
        manifest = manifests.read_manifest(folder)
        if was_half_done := _is_half_done(manifest):
            _finish(folder, copies)
        if must_begin := _tells_too_much(manifest, published):
            _begin(folder, published)
            _finish(folder, copies)
    except InputError:
        remove(folder / SUMS)
        raise
    return was_half_done or must_begin


def _clear_unfinished(folder: UPath) -> None:
    """The gate writes it anew if its run is ever finished."""
    remove_drafts(folder, [SUMS])
    if exists(folder / SUMS):
        remove_drafts(folder, FILES)
        for name in (*FILES, SUMS):
            remove(folder / name)


def _begin(folder: UPath, published: Published) -> None:
    manifest = manifests.read_manifest(folder)
    for name in manifest["sha256"]:  # new checksums must not vouch for a file that was tampered with
        manifests.read_intact(folder, name, manifest)
    decision = Decision.read(folder)
    ready = {name: old for name, old in manifest["sha256"].items() if name in (RULES, FIGURES)}
    if manifest["format"] == 1:
        decision = _with_what_the_sums_give(decision, folder, manifest)
        figures = figures_of(decision)
        write_whole(folder / FIGURES, figures)
        ready |= manifests.checksums({FIGURES: figures})
    description = description_of(decision)
    if any(_is_withheld(row, published) for row in decision.trend):
        blank = dict.fromkeys(ESTIMATES)
        description["trend"] = [{**row, **blank} if _is_withheld(row, published) else row for row in decision.trend]
    elif all(
        description[part] == manifest[part] for part in ("rules", "notes", "quality")
    ):  # a withheld row adds a note
        ready |= {name: old for name, old in manifest["sha256"].items() if name in FILES}
    redaction = {
        "at": datetime.now(UTC),
        "finished": False,
        "old_checksum": manifests.checksum_of(manifest),
        "old_sha256": manifest["sha256"],
        "earlier": manifest.get("redaction"),
    }
    write_whole(folder / manifests.MANIFEST, manifests.manifest_bytes(description | {"redaction": redaction}, ready))


def _with_what_the_sums_give(decision: Decision, folder: UPath, manifest: Mapping[str, Any]) -> Decision:
    """Each rule's checks, if this estimator gives the stored figures."""
    sums = format1.sums(folder, manifest)
    try:
        again = decide(decision.gate, sums, refused=decision.refused, observational=decision.observational)
    except InputError:  # the package of a rule's metric is gone
        return decision
    if any(differences(manifest, again)):
        return decision
    withheld = {(place.metric, place.attribute) for place in publish(format1.metrics(folder, manifest)).complements}
    results = tuple(
        stored if (stored.metric, stored.attribute) in withheld else _with_checks(stored, judged)
        for stored, judged in zip(decision.verdict.results, again.results, strict=True)
    )
    return replace(decision, verdict=replace(decision.verdict, results=results))


def _with_checks(stored: RuleResult, judged: RuleResult) -> RuleResult:
    if stored.decisive is None or judged.decisive is None:
        return replace(stored, checks=judged.checks)
    decisive = replace(judged.decisive, value=stored.decisive.value, low=stored.decisive.low, high=stored.decisive.high)
    checks = tuple(decisive if check is judged.decisive else check for check in judged.checks)
    return replace(stored, decisive=decisive, checks=checks)


def _finish(folder: UPath, copies: Iterable[UPath]) -> None:
    manifest = manifests.read_manifest(folder)
    remove(folder / SUMS)
    remove_drafts(folder, (*FILES, SUMS))
    decision = Decision.read(folder)
    pages = {} if REPORT in manifest["sha256"] else pages_of(decision)
    for name, content in pages.items():
        write_whole(folder / name, content)
    for stem in copies if pages else ():
        for name, suffix in COPIED_AS.items():
            if digest_of(copy := stem.with_suffix(suffix)) == manifest["redaction"]["old_sha256"][name]:
                write_whole(copy, pages[name])
    description = description_of(decision) | {"redaction": manifest["redaction"] | {"finished": True}}
    pinned = manifest["sha256"] | manifests.checksums(pages)
    write_whole(folder / manifests.MANIFEST, manifests.manifest_bytes(description, pinned))
