"""Exact top-k of a large matrix product, in less time than the product itself takes.

Vectors are rounded to bytes, which AVX2 multiplies four times as fast as floats. With u and v the scaled vectors and
ū and v̄ the rounded ones, Cauchy-Schwarz bounds the error of a rough score:

    |u·v - ū·v̄| ≤ ‖ū‖·‖v - v̄‖ + ‖u - ū‖·‖v‖

Only the items that this bound cannot rule out are scored in floats. A user for whom it rules out too few, because
of ties or tiny scores, goes through the plain kernel.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import sparse

from fairrec_core.scoring.avx2 import TILE_ITEMS, TILE_USERS, at_least, multiply_tile
from fairrec_core.scoring.product import product_rows
from fairrec_core.scoring.topk import TopK, for_blocks, sort_keys, top_k

USERS_A_BLOCK = 512
USERS_IN_CACHE = 16
LARGEST_SUM = 32_000  # within an int16
MASKED = -32_768
ITEM_NORM = 200  # about the root of LARGEST_SUM, which splits the rounding error evenly between users and items
ITEM_LIMIT = 127
USER_LIMIT = 63  # the instruction adds two products, and their sum must not saturate
ITEM_SHIFT = 128  # it takes the items' bytes as unsigned


class RoughUsers(NamedTuple):
    pairs: np.ndarray
    starts: np.ndarray  # takes ITEM_SHIFT out of the sums again
    scales: np.ndarray  # from a score to a rough score
    errors: np.ndarray  # the most by which a rough score can be off


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->n", rows, rows))


def _largest(rows: np.ndarray) -> np.ndarray:
    """Each row's largest magnitude, kept away from 0 so that it can be divided by."""
    return np.abs(rows).max(axis=1).clip(1e-15)


class RoughItems:
    def __init__(self, items: np.ndarray) -> None:
        self.scale = min(ITEM_LIMIT / _largest(items).max(), ITEM_NORM / max(_norms(items).max(), 1e-15))
        scaled = items * self.scale
        rounded = np.rint(scaled)
        self.error = _norms(scaled - rounded).max()
        self.norm = max(_norms(scaled).max(), _norms(rounded).max(), 1)
        padded = np.pad((rounded + ITEM_SHIFT).astype(np.uint8), ((0, -len(items) % 64), (0, items.shape[1] % 2)))
        by_pair = padded.view(np.uint16).reshape(len(padded) // TILE_ITEMS, TILE_ITEMS, -1).transpose(0, 2, 1)
        self.panels = np.ascontiguousarray(by_pair).view(np.uint8)

    def round_users(self, users: np.ndarray) -> RoughUsers:
        users = np.pad(users, ((0, -len(users) % USERS_IN_CACHE), (0, users.shape[1] % 2)))
        room = LARGEST_SUM / self.norm - np.sqrt(users.shape[1]) / 2  # for the norm, less what rounding can add
        scales = np.minimum(USER_LIMIT / _largest(users), room / _norms(users).clip(1e-15)).astype(np.float32)
        scaled = users * scales[:, None]
        rounded = np.rint(scaled)
        errors = _norms(rounded) * self.error + _norms(scaled - rounded) * self.norm + 4  # 4 covers float rounding
        pairs = np.repeat(rounded.astype(np.int8).view(np.int16), 2, axis=1).view(np.int32)
        starts = (-ITEM_SHIFT * rounded.sum(axis=1).astype(np.int64)).astype(np.int16)
        return RoughUsers(pairs, starts, scales.astype(float) * self.scale, errors.astype(float))


def screened_top_k(users: np.ndarray, items: np.ndarray, k: int, seen: sparse.csr_array | None) -> TopK:
    """What `top_k` gives for users @ items.T. Both are float32, with at most about a thousand factors."""
    seen = sparse.csr_array((len(users), len(items))) if seen is None else seen
    bounds = seen.indptr.astype(np.int64)
    masked = seen.indices.astype(np.int32, copy=False)
    best = TopK.empty(len(users), k)
    rough = RoughItems(items)
    settled = np.zeros(len(users), bool)

    def rank(block: slice) -> None:
        found = TopK.empty(block.stop - block.start, k + k // 2 + 16)
        own_bounds = bounds[block.start : block.stop + 1]
        outputs = (found.items, found.scores, settled[block])
        _screen(users[block], items, *rough.round_users(users[block]), rough.panels, own_bounds, masked, k, *outputs)
        best.fill(block, sort_keys(found.scores, found.items.view(np.uint32)))

    for_blocks(rank, len(users), USERS_A_BLOCK)
    rest = np.flatnonzero(~settled)
    plain = top_k(product_rows(users[rest], items), (len(rest), len(items)), k, seen[rest])
    best.items[rest] = plain.items
    best.scores[rest] = plain.scores
    return best


def _cached(kernel: Any) -> Any:
    with suppress(RuntimeError):  # Numba has nowhere to write, so each process compiles for itself
        kernel.enable_caching()
    return kernel


@_cached
@njit(nogil=True)
def _screen(users, items, pairs, starts, scales, errors, panels, bounds, masked, k, found, scores, settled):  # type: ignore[no-untyped-def]
    """Fill each settled user's row of `found` and `scores` with a few items, among which are the k best."""
    sums = np.empty((USERS_IN_CACHE, len(panels) * TILE_ITEMS), np.int16)
    maxima = np.empty(min(8 * k + 512, sums.shape[1]), np.int16)
    # Scoring more than this many items one by one would be slower than the plain kernel.
    columns = np.empty(4 * k + len(items) // 16, np.int32)
    exact = np.empty(len(columns), np.float32)
    for first in range(0, len(users), USERS_IN_CACHE):
        own_pairs = pairs[first:]
        own_starts = starts[first:]
        for panel in range(len(panels)):
            for row in range(0, USERS_IN_CACHE, TILE_USERS):
                multiply_tile(own_pairs, own_starts, panels, sums, row, panel)
        for user in range(first, min(first + USERS_IN_CACHE, len(users))):
            rough = sums[user - first]
            vector = users[user]
            rough[len(items) :] = MASKED
            for cell in range(bounds[user], bounds[user + 1]):
                rough[masked[cell]] = MASKED
            good = _take(rough, _floor(rough, k, maxima), columns, 0)
            if good < k:
                continue
            # The worst true score of k or more good items is a floor under the k-th best.
            _score(vector, items, columns, 0, good, exact)
            floor = exact[:good].min()
            count = _take(rough, int(np.floor(floor * scales[user] - errors[user])), columns, good)
            _score(vector, items, columns, good, count, exact)
            kept = 0
            for n in range(count):
                if exact[n] >= floor:
                    if kept < found.shape[1]:
                        found[user, kept] = columns[n]
                        scores[user, kept] = exact[n]
                    kept += 1
            settled[user] = k <= kept <= found.shape[1]


@_cached
@njit(nogil=True)
def _floor(rough: np.ndarray, k: int, maxima: np.ndarray) -> int:
    """The k-th largest of some group maxima, by bisection, as counting needs no branch."""
    maxima[:] = MASKED
    for start in range(0, len(rough) - len(maxima) + 1, len(maxima)):
        group = rough[start:]
        for n in range(len(maxima)):
            maxima[n] = max(maxima[n], group[n])
    floor = MASKED
    for bit in range(15, 2, -1):
        higher = np.int16(floor + (1 << bit))
        count = np.int32(0)
        for n in range(len(maxima)):
            count = np.int32(count + (maxima[n] >= higher))
        if count >= k:
            floor += 1 << bit
    return floor


@_cached
@njit(nogil=True)
def _take(rough: np.ndarray, floor: int, columns: np.ndarray, count: int) -> int:
    """Append the columns that reach `floor` to the first `count`, and mask them. The new count is -1 if too many."""
    least = np.int16(max(floor, MASKED + 1))
    for start in range(0, len(rough), 64):
        if count + 64 > len(columns):
            return -1
        bits: np.uint64 = at_least(rough, start, least)  # type: ignore[call-arg]
        while bits:
            column = start + np.int64(trailing_zeros(bits))
            columns[count] = column
            rough[column] = MASKED
            bits &= bits - np.uint64(1)
            count += 1
    return count


@_cached
@njit(nogil=True, fastmath={"reassoc", "contract"})
def _score(user: np.ndarray, items: np.ndarray, columns: np.ndarray, start: int, stop: int, exact: np.ndarray) -> None:
    for n in range(start, stop):
        total = np.float32(0)
        column = np.uint32(columns[n])
        for factor in range(len(user)):
            total += user[factor] * items[column, factor]
        exact[n] = total
