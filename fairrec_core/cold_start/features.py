"""Turns the content columns of a catalogue into a row of numbers for each item."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from fairrec_core.data import Catalogue, Vocabulary, incidence
from fairrec_core.errors import InputError
from fairrec_core.scoring.parts import Part

MAX_TERMS = 1000  # the most common categories that are kept, and as many words
KNOTS = 6  # the quantiles between which a number is interpolated


@dataclass(frozen=True)
class ContentFeatures(Part):
    """Categories, words, numbers and the embedding side by side, each of about unit length. What is missing is 0."""

    kind = "content_features"
    categories: list[str]
    words: list[str]
    rarity: np.ndarray  # each word's inverse document frequency
    knots: tuple[np.ndarray, ...]  # for each numeric column
    embedding_mean: np.ndarray
    embedding_length: float

    @classmethod
    def learn(cls, items: Catalogue) -> Self:
        categories = _common(_categories(items))
        words = _common(_words(items))
        rarity = np.log((1 + len(items)) / (1 + np.array(list(words.values()), float))) + 1
        numbers = [column[np.isfinite(column)] for column in _matrix(items, "numbers").T]
        knots = tuple(np.unique(np.quantile(n, np.linspace(0, 1, KNOTS))) if n.size else n for n in numbers)
        embedding = _matrix(items, "embedding")
        known = embedding[np.isfinite(embedding).all(axis=1)]
        mean = known.sum(axis=0) / max(len(known), 1)
        length = float(np.sqrt(np.square(known - mean).sum() / max(len(known), 1)))
        return cls(list(categories), list(words), rarity, knots, mean, length or 1.0)

    @property
    def width(self) -> int:
        return len(self.categories) + len(self.words) + sum(map(len, self.knots)) + len(self.embedding_mean)

    def of(self, items: Catalogue) -> sparse.csr_array:
        numbers = _matrix(items, "numbers", len(self.knots))
        centred = _matrix(items, "embedding", len(self.embedding_mean)) - self.embedding_mean
        embedding = centred / self.embedding_length
        blocks = [
            unit_rows(_bag(_categories(items), self.categories)),
            unit_rows(_bag(_words(items), self.words) * self.rarity),
            *(_hats(numbers[:, n], knots) / np.sqrt(len(self.knots)) for n, knots in enumerate(self.knots)),
            np.where(np.isfinite(embedding), embedding, 0),
        ]
        return sparse.hstack([sparse.csr_array(block, dtype=np.float32) for block in blocks], format="csr")


def unit_rows(rows: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt((rows * rows).sum(axis=1))
    return sparse.csr_array(sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ rows)


def _values(items: Catalogue, name: str) -> list:
    column = items.column(name)
    return [None] * len(items) if column is None else column.to_pylist()


def _categories(items: Catalogue) -> list[set[str]]:
    return [set(names or ()) - {None} for names in _values(items, "categories")]


def _words(items: Catalogue) -> list[set[str]]:
    return [set(re.findall(r"\w+", (text or "").casefold())) for text in _values(items, "text")]


def _common(terms: Sequence[set[str]]) -> dict[str, int]:
    """The commonest terms and their counts. A term of one item alone says nothing about any other."""
    counts = Counter(term for own in terms for term in own)
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return {term: count for term, count in ranked[:MAX_TERMS] if count > 1}


def _bag(terms: Sequence[set[str]], known: list[str]) -> sparse.csr_array:
    owner = np.repeat(np.arange(len(terms)), [len(own) for own in terms])
    code = Vocabulary(known).encode(term for own in terms for term in own)
    return incidence(owner[code >= 0], code[code >= 0], (len(terms), len(known))).astype(float)


def _matrix(items: Catalogue, name: str, width: int | None = None) -> np.ndarray:
    """A column of lists as items × width, with NaN for what is missing. The default width is the commonest."""
    column = items.column(name)
    if column is None or column.null_count == len(column) or width == 0:
        return np.full((len(items), width or 0), np.nan)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    filled = lengths > 0
    width = width or int(np.bincount(lengths[filled], minlength=1).argmax())
    if (wrong := np.flatnonzero(filled & (lengths != width))).size:
        raise InputError(
            f"item {items.ids.ids[wrong[0]].as_py()!r} has {lengths[wrong[0]]} values in `{name}`, and the model "
            f"expects {width}. Give every item the same number; if that number has changed, train a new model."
        )
    matrix = np.full((len(items), width), np.nan)
    matrix[filled] = column.flatten().to_numpy(zero_copy_only=False).reshape(filled.sum(), width)
    return matrix


def _hats(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Shares each value between the two nearest knots, so that neither its unit nor an outlier matters.

    >>> _hats(np.array([5.0, 1e9, np.nan]), np.array([0.0, 10.0, 100.0])).tolist()
    [[0.5, 0.5, 0.0], [0.0, 0.0, 1.0], [0.0, 0.0, 0.0]]
    """
    hats = np.array([np.interp(values, knots, peak) for peak in np.eye(len(knots))]).reshape(len(knots), len(values))
    return np.where(np.isfinite(values), hats, 0).T
