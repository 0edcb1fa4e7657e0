"""What the tests of models and remedies do with a trained part."""

import json

import numpy as np

from fairrec_core.scoring.parts import pack, unpack


def score_table(scorer, users, items):
    """The scores of the first `users` for the first `items`."""
    return scorer.score_pairs(*np.indices((users, items)).reshape(2, -1)).reshape(users, items)


def stored(part):
    """`part` as it comes back from storage: through JSON, with plain arrays that cannot be written to."""
    arrays = {}
    description = json.dumps(pack(part, "part", arrays))
    assert not any(array.dtype.hasobject for array in arrays.values())
    loaded = {name: array.copy() for name, array in arrays.items()}
    for array in loaded.values():
        array.flags.writeable = False
    return unpack(json.loads(description), loaded)
