"""Fills a policy with what a catalogue and the users' histories say."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
from scipy import sparse

from fairrec_core.data import UNKNOWN, Catalogue, Segments, Slicing, Users
from fairrec_core.data.bands import Bands
from fairrec_core.labels import CROSS
from fairrec_core.metrics.calibration import category_mix
from fairrec_core.policy import POPULARITY, CalibrationTerm, Policy
from fairrec_core.policy.terms import FixedBands
from fairrec_core.remedies.calibration import tier_edges

TIERS = ("tail", "middle", "head")
DECIMALS = 9  # of a share in a user's mix


def with_groups(policy: Policy, items: Catalogue, attributes: Iterable[str] | None = None) -> Policy:
    """The policy with the groups that `items` are in. An item that `items` lacks keeps those that it had.

    Only the labels that the policy reads are kept, so a large group with no offset takes no room.

    Args:
        policy: Names the attributes and their labels.
        items: The catalogue.
        attributes: Those to take from it. By default they are all that the policy reads.
    """
    ids = items.ids.ids.to_pylist()
    groups = dict(policy.groups)
    fixed = dict(policy.bands)
    for name in policy.attributes if attributes is None else attributes:
        if name not in fixed and (bands := Bands.parse(name)):
            fixed[name] = _fixed(bands, items)
        segments = _segments(items, name, fixed.get(name))
        read = [code for code, label in enumerate(segments.labels) if _reads(policy, name, str(label))]
        members = segments.members[:, read].sorted_indices()
        labels = np.array(segments.labels, object)[read][members.indices].tolist()
        cells = pairwise(members.indptr.tolist())
        own = {item: tuple(labels[start:end]) for item, (start, end) in zip(ids, cells, strict=True)}
        groups[name] = {item: found for item, found in {**groups.get(name, {}), **own}.items() if found}
    return replace(policy, groups=groups, bands=fixed)


def _fixed(bands: Bands, items: Catalogue) -> FixedBands:
    if not bands.quantiles:
        return FixedBands(bands.column, bands.edges, bands.labels)
    numbers = items.numbers(bands.column)
    segments = items.segments(bands.name)
    held = [label for label in bands.labels[1:] if label in segments.labels]
    edges = [float(numbers[segments.codes == segments.labels.index(label)].min()) for label in held]
    return FixedBands(bands.column, tuple(edges), (bands.labels[0], *held))


def _segments(items: Catalogue, attribute: str, bands: FixedBands | None = None) -> Segments:
    if bands:
        numbers = items.numbers(bands.column)
        codes = pa.array(np.searchsorted(bands.edges, numbers, side="right"), mask=np.isnan(numbers))
        return Segments.of(pa.array(bands.labels).take(codes))
    if attribute == POPULARITY:
        return Segments.of(pa.array(TIERS).take(np.searchsorted(tier_edges(items.popularity), items.popularity)))
    # There may be more categories than a metric could be sliced by.
    return Segments.of(items.column(attribute)) if attribute in items.attributes else items.segments(attribute)


def _reads(policy: Policy, attribute: str, label: str) -> bool:
    if label != UNKNOWN and any(term.over == attribute for term in policy.calibration):
        return True
    return any(
        offset and f"{CROSS}{label}{CROSS}" in f"{CROSS}{crossed}{CROSS}"
        for one in policy.offsets
        if attribute in one.by
        for crossed, offset in one.values.items()
    )


def calibration_term(
    over: str,
    strength: float,
    users: Users,
    items: Catalogue,
    history: sparse.csr_array,
    tiers: FixedBands | None = None,
) -> CalibrationTerm:
    """The term that draws lists towards each user's history.

    Args:
        over: "categories" or "popularity".
        strength: λ, the divergence's share of the objective, below 1.
        users: The rows of `history`.
        items: Its columns.
        history: What each user has clicked.
        tiers: Of popularity. By default they are cut on `items`.
    """
    attribute = POPULARITY if over == "popularity" else over
    segments = _segments(items, attribute, tiers if attribute == POPULARITY else None)
    known = [code for code, label in enumerate(segments.labels) if label != UNKNOWN]
    shares = segments.members[:, known].astype(float)
    counts = np.diff(shares.indptr)
    shares.data /= np.repeat(counts, counts)
    mixes = category_mix(history, shares)
    mixes.data = mixes.data.round(DECIMALS)
    mixes.eliminate_zeros()
    labels = np.array(segments.labels, object)[known][mixes.indices].tolist()
    values = mixes.data.tolist()
    by_user = {
        user: dict(zip(labels[start:end], values[start:end], strict=True))
        for user, (start, end) in zip(users.ids.ids.to_pylist(), pairwise(mixes.indptr.tolist()), strict=True)
        if end > start
    }
    return CalibrationTerm(attribute, strength / (1 - strength), by_user)


def disclosure(policy: Policy) -> str:
    """What whoever signs off must know of it.

    >>> from fairrec_core.policy import Offsets
    >>> disclosure(Policy("logit", (Offsets(("size",), {"small": 0.25}),), groups={"size": {"a": ("small",)}}))
    'The lists come from a policy. It adds to the logit scores by item.size: small +0.25.'
    """
    if policy.changes_nothing:
        return "The policy changes nothing: the lists are the model's own."
    sentences = ["The lists come from a policy."]
    for one in policy.offsets:
        offsets = ", ".join(f"{label} {offset:+.3g}" for label, offset in one.values.items())
        sentences.append(f"It adds to the {policy.scale} scores by {Slicing(one.by).name}: {offsets}.")
    if policy.lifts:
        sentences.append(f"It moves single items, {len(policy.lifts):,} in all, by their own amounts.")
    if overs := [term.over.removeprefix("_") for term in policy.calibration]:
        sentences.append(f"It draws each list towards the user's own mix of {' and of '.join(overs)}.")
    return " ".join(sentences)
