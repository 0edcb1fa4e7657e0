"""How an export changes an id's spelling. This only tells of it: no id is ever repaired."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairrec_core.data.vocabulary import Strings, as_strings

# A bare 12e4 is left alone, as it is more often a hash than a number.
_WITH_EXPONENT = r"^\d+(\.\d+[eE][+-]?|[eE]\+)\d{1,2}$"


def _mask(found: pa.Array) -> np.ndarray:
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def are_plain_integers(ids: pa.Array) -> bool:
    """Then each has a single spelling, and all have one shape."""
    padded = pc.and_(pc.starts_with(ids, "0"), pc.not_equal(ids, "0"))
    return bool(_mask(pc.and_not(pc.ascii_is_decimal(ids), padded)).all())


def plain_numbers(ids: Strings) -> pa.Array:
    """Each whole number as its plain digits, and any other id as it is.

    >>> plain_numbers(["007", "7.0", "1e+05", "1.0E7", "7.5", "u07"]).to_pylist()
    ['7', '7', '100000', '10000000', '7.5', 'u07']
    """
    ids = as_strings(ids)
    scientific = pc.match_substring_regex(ids, _WITH_EXPONENT).fill_null(False)
    written_out = [format(Decimal(one), "f") for one in ids.filter(scientific).to_pylist()]
    ids = pc.replace_with_mask(ids, scientific, pa.array(written_out, pa.string()))
    return pc.replace_substring_regex(ids, r"^\+?0*(\d+)(\.0*)?$", r"\1")


def respelled(ids: Strings, others: Strings) -> np.ndarray:
    """A mask of the `ids` that `others` lacks, but holds as the same number.

    >>> respelled(["7.0", "8", "9"], ["7", "8"]).tolist()
    [True, False, False]
    """
    ids = as_strings(ids)
    others = as_strings(others)
    return _mask(pc.is_in(plain_numbers(ids), plain_numbers(others))) & ~_mask(pc.is_in(ids, others))


def shapes(ids: Strings) -> pa.Array:
    """What is left of each id when a run of digits, of small letters or of capitals counts as one.

    >>> shapes(["sku-17", "17.0", "-1", "PAD"]).to_pylist()
    ['a-9', '9.9', '-9', 'A']
    """
    found = as_strings(ids)
    for run, sign in (("[0-9]+", "9"), ("[a-z]+", "a"), ("[A-Z]+", "A")):
        found = pc.replace_substring_regex(found, run, sign)
    return found
