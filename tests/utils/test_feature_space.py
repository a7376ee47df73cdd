import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kerasish
from kerasish import layers
from kerasish.data import Dataset
from kerasish.utils import FeatureSpace
from tests.support import assert_close, run_python

FOLDER = Path(__file__).parent / "from_keras"
COLUMNS = dict(np.load(FOLDER / "feature_space.npz"))
EXPECTED = COLUMNS.pop("out")


def make(**options):
    features = {
        "f": "float",
        "n": "float_normalized",
        "r": FeatureSpace.float_rescaled(2.0, 1.0),
        "d": "float_discretized",
        "i": "integer_categorical",
        "s": "string_categorical",
        "ih": "integer_hashed",
        "sh": "string_hashed",
    }
    crosses = [("s", "i"), FeatureSpace.cross(("d", "sh"), 5)]
    sizes = {"crossing_dim": 7, "hashing_dim": 4, "num_discretization_bins": 4}
    return FeatureSpace(features, crosses=crosses, **sizes, **options)


@pytest.fixture
def space():
    space = make()
    space.adapt(COLUMNS, verbose=0)
    return space


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_every_kind_of_table_gives_keras_s_numbers(table):
    space, data = make(), table({"unused": np.arange(40)} | dict(reversed(COLUMNS.items())))
    space.adapt(data, verbose=0)
    assert_close(space(data), EXPECTED)


def test_batches_and_parquet_teach_what_the_whole_table_does(tmp_path):
    pq.write_table(pa.table(COLUMNS), path := tmp_path / "rows.parquet", row_group_size=7)
    rows = Dataset.from_tensor_slices(COLUMNS)
    with pq.ParquetFile(path) as file:
        for source in rows, rows.batch(9), path, tmp_path, file, file.iter_batches(6):
            space = make()
            space.adapt(source, verbose=0)
            assert_close(space(COLUMNS), EXPECTED)
    assert_close(space(path), EXPECTED)


def test_rows_pipelines_and_models_agree(space):
    assert_close(space({name: x[3].item() for name, x in COLUMNS.items()}), EXPECTED[3])
    assert_close(space(pd.DataFrame(COLUMNS).iloc[3]), EXPECTED[3])
    rows = Dataset.from_tensor_slices(COLUMNS).take(5)
    for mapped in rows.map(space).batch(5), rows.batch(5).map(space):
        assert_close(next(iter(mapped)), EXPECTED[:5])
    model = kerasish.Model(space.get_inputs(), space.get_encoded_features())
    for data in COLUMNS, pd.DataFrame(COLUMNS):
        assert_close(model.predict(data, verbose=0), EXPECTED)


def test_a_dict_has_the_parts_of_the_vector():
    space = make(output_mode="dict")
    space.adapt(COLUMNS, verbose=0)
    assert_close(np.concatenate(list(space(COLUMNS).values()), 1), EXPECTED)


def test_adapting_again_starts_over():
    space = FeatureSpace({"s": "string_categorical"})
    for words in ["a"], ["b", "c", "c"]:
        space.adapt({"s": words}, verbose=0)
        assert space.get_encoded_features().shape == (None, len(set(words)) + 1)
    assert space({"s": ["a", "c"]}).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_it_is_saved_copied_and_read_from_keras(space, tmp_path):
    model = kerasish.Model(space.get_inputs(), space.get_encoded_features())
    space.save(tmp_path / "space.keras")
    model.save(tmp_path / "model.keras")
    files = tmp_path / "space.keras", FOLDER / "feature_space.keras"
    copies = copy.deepcopy(space), pickle.loads(pickle.dumps(space))
    for other in (*map(kerasish.saving.load_model, files), *copies):
        assert_close(other(COLUMNS), EXPECTED)
    loaded = kerasish.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded.predict(COLUMNS, verbose=0), EXPECTED)
    load = "import sys, kerasish; kerasish.saving.load_model(sys.argv[1])"
    run_python(load, files[0], KERASISH_BACKEND="numpy")  # Nothing has imported the class there.


def test_layers_that_were_given_their_values_need_no_adapt():
    lookup = layers.StringLookup(vocabulary=["a"])
    features = {
        "s": FeatureSpace.feature("string", lookup, "one_hot"),
        "x": FeatureSpace.float_discretized(3, [0.0, 1.0]),
    }
    assert FeatureSpace(features)({"s": "a", "x": 0.5}).tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda _: make()(COLUMNS), r"Call adapt\(data\) first"),
        (lambda space: space({"f": 1.0}), "Got no column 'n'"),
        (lambda space: space(np.ones((2, 8))), "expected a dict of columns or a table"),
        (lambda space: space(COLUMNS | {"f": [1.0]}), "expected one length"),
        (lambda space: space.adapt(COLUMNS | {"n": [np.nan] * 40}, 0), "In the feature 'n'"),
        (lambda _: FeatureSpace({"a": "normalized"}), "expected one of 'float'"),
        (lambda _: FeatureSpace({"a": "float"}, crosses=[("a", "a")]), "categorical features"),
        (lambda _: FeatureSpace({"a": FeatureSpace.string_hashed(3, "int")}), "gives ids"),
        (lambda _: FeatureSpace(dict.fromkeys("ab", FeatureSpace.float_normalized())), "shares"),
    ],
)
def test_mistakes_are_named(action, message, space):
    with pytest.raises(ValueError, match=message):
        action(space)
