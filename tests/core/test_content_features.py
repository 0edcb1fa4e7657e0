import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fairrec_core.cold_start.encoder import ridge
from fairrec_core.cold_start.features import ContentFeatures
from fairrec_core.data import Catalogue
from fairrec_core.errors import InputError


def catalogue(**columns):
    count = len(next(iter(columns.values())))
    return Catalogue(pa.table({"item_id": [f"i{n}" for n in range(count)], **columns}))


def test_only_terms_that_items_share_are_kept():
    items = catalogue(text=["Red Planet", "red dawn", None], categories=[["a", "b"], ["a", "a"], None])
    features = ContentFeatures.learn(items)
    assert (features.categories, features.words) == (["a"], ["red"])
    assert features.of(items).toarray().tolist() == [[1, 1], [1, 1], [0, 0]]
    assert features.of(catalogue(text=["blue", "RED!"])).toarray().tolist() == [[0, 0], [0, 1]]


def test_the_unit_of_a_number_does_not_matter_and_a_null_is_zero():
    seconds = [[1.0, None], [2.0, None], [None, None], [90.0, None], None]
    milliseconds = [[1e3, None], [2e3, None], [None, None], [9e4, None], None]
    catalogues = catalogue(numbers=seconds), catalogue(numbers=milliseconds)
    rows = [ContentFeatures.learn(items).of(items).toarray() for items in catalogues]
    np.testing.assert_allclose(*rows, atol=1e-6)
    assert rows[0].any(axis=1).tolist() == [True, True, False, True, False]


def test_an_embedding_is_centred_and_scaled_and_may_be_missing():
    items = catalogue(embedding=[[10.0, 5.0], [30.0, 5.0], None, []])
    assert ContentFeatures.learn(items).of(items).toarray().tolist() == [[-1, 0], [1, 0], [0, 0], [0, 0]]


def test_an_embedding_of_another_length_is_refused():
    features = ContentFeatures.learn(catalogue(embedding=[[1.0, 2.0], [2.0, 1.0]]))
    with pytest.raises(InputError, match="item 'i1' has 3 values in `embedding`, and the model expects 2"):
        features.of(catalogue(embedding=[[1.0, 2.0], [1.0, 2.0, 3.0]]))


def test_ridge_finds_a_linear_map_and_ignores_noise():
    rng = np.random.default_rng(0)
    inputs, weight = rng.normal(size=(200, 20)), rng.normal(size=(20, 3))
    exact = ridge(sparse.csr_array(inputs), inputs @ weight + 7)
    np.testing.assert_allclose(exact.weight, weight, atol=0.01)
    np.testing.assert_allclose(exact.bias, 7, atol=0.01)
    assert ridge(sparse.csr_array(inputs), rng.normal(size=(200, 3)))(inputs).std() < 0.15
