"""pandas, polars and Arrow give the same results."""

from datetime import date
from decimal import Decimal

import numpy as np
import pytest
import torch

import kerasish
from kerasish import Input, Model, Sequential, layers
from kerasish.data import Dataset
from tests.support import assert_close, assert_identical, run_python

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))


def chunked(columns):
    table = pa.table(columns)
    return pa.concat_tables([table[:1], table[1:]])


MAKERS = {
    "pandas": pd.DataFrame,
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": chunked,
    "batch": pa.record_batch,
}
COLUMNS = {"a": [0.5, -1.0, 2.0, 0.0], "b": [3, 1, 4, 1], "c": [True, False, False, True]}
X = np.array(list(COLUMNS.values()), "float64").T
Y = np.array([1.0, 0.0, 2.0, 3.0])


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def table(make, names="abc"):
    return make({name: COLUMNS.get(name, list("text")) for name in names})


def linear(*first, units=1):
    kerasish.utils.set_random_seed(0)
    model = Sequential([*first, layers.Dense(units)])
    model.compile("sgd", "mse")
    return model


class Batches(kerasish.utils.PyDataset):
    def __init__(self, *batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


def test_columns_are_matched_by_name_in_every_method(make):
    def run(first, other, y):
        model = linear()
        results = [model.fit(first, y, validation_data=(other, y), verbose=0).history]
        for source in iter([(other, y)]), Batches((other, y), (first, y)), [(other, y)]:
            results.append(model.fit(source, shuffle=False, verbose=0).history)
        return [
            *results,
            model.train_on_batch(other, y, sample_weight=y),
            model.test_on_batch(other, y),
            model.evaluate(other, y, verbose=0),
            model.predict(other, verbose=0),
            model.predict(iter([other, first]), verbose=0),
            model.predict_on_batch(other),
            model(other),
        ]

    assert_close(run(table(make), table(make, "ctba"), make({"y": Y})["y"]), run(X, X, Y))


def test_names_pass_between_libraries_and_through_a_dataset(make):
    model = linear()
    model.fit(Dataset.from_tensor_slices((table(make), Y)).batch(2), verbose=0)
    expected = model.predict(X, verbose=0)
    for other in MAKERS.values():
        assert_close(model.predict(table(other, "bca"), verbose=0), expected)
        rows = Dataset.from_tensor_slices(table(other, "cba")).batch(4)
        assert_close(model.predict(rows, verbose=0), expected)
    with pytest.raises(ValueError, match="no column 'b' in x"):
        model.predict(table(make, "act"))


def test_targets_and_weights_are_matched_by_name(make):
    model = linear(units=2)
    model.fit(X, table(make, "ab"), verbose=0)
    expected = model.evaluate(X, X[:, :2], verbose=0)
    assert model.evaluate(X, table(make, "ba"), verbose=0) == expected
    with pytest.raises(ValueError, match="no column 'a' in y"):
        model.evaluate(X, table(make, "bc"))
    x = Input((3,))
    model = Model(x, [layers.Dense(1, name=name)(x) for name in "bc"])
    model.compile("sgd", "mse")
    y, columns = table(make, "cb"), [X[:, 1], X[:, 2]]
    assert_close(
        model.evaluate(X, y, sample_weight=y, verbose=0),
        model.evaluate(X, columns, sample_weight=columns, verbose=0),
    )


def test_text_and_ids_go_to_the_inputs_of_their_names(make):
    word, number = Input((1,), dtype="string", name="word"), Input((1,), dtype="int64", name="id")
    ids = layers.IntegerLookup(vocabulary=[2**60, 2**60 + 1])(number)
    model = Model([word, number], [layers.StringLookup(vocabulary=["a", "b"])(word), ids])
    frame = make({"id": [2**60 + 1, 2**60], "other": [0.5, None], "word": ["a", "b"]})
    assert np.hstack(model.predict(frame, verbose=0)).tolist() == [[1, 2], [2, 1]]
    with pytest.raises(ValueError, match="missing value.*'word'.* 1, expected a string"):
        model.predict(make({"id": [1, 2], "word": ["a", None]}))


@pytest.mark.parametrize(
    "column, expected",
    [
        (pa.array([10, 30]).dictionary_encode(), [10, 30]),
        (pa.array([Decimal("1.5"), Decimal("-2")]), [1.5, -2]),
        (pa.array([np.nan, 1.0]), [np.nan, 1]),
        (pa.array([1, None]), "missing value in .*'odd'.* 1,"),
        (pa.array([1.5, None]), "missing value in .*'odd'"),
        (pa.array([True, None]), "missing value in .*'odd'"),
        (pa.array([7, None]).dictionary_encode(), "missing value in .*'odd'"),
        (pa.nulls(2), "missing value in .*'odd'"),
        (pa.array(["1", "2"]).dictionary_encode(), "text, such as '1', in .*'odd'"),
        (pa.array([date(2020, 1, 1)] * 2), "date.* in .*'odd'"),
        (pa.array([{"n": 1}] * 2), "dict .* in .*'odd'"),
    ],
)
@pytest.mark.parametrize("convert", [lambda x: x, pl.from_arrow, MAKERS["pandas on arrow"]])
def test_a_column_gives_its_values_or_is_named(convert, column, expected):
    frame = convert(pa.table({"fine": [1, 2], "odd": column}))
    model = Sequential([layers.Identity()])
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            model.predict(frame)
    else:
        np.testing.assert_array_equal(model.predict(frame, verbose=0)[:, 1], expected)


def test_a_series_of_vectors_is_a_matrix():
    vectors = pl.Series(X)
    for series in vectors, vectors.to_arrow():
        assert_close(Sequential([layers.Identity()]).predict(series, verbose=0), X)


def test_a_lazy_frame_is_refused_since_its_order_is_open():
    lazy = table(pl.LazyFrame)
    for use in (
        lambda: linear().fit(lazy, Y),
        lambda: linear().fit(X, lazy),
        lambda: linear().predict(lazy),
        lambda: linear()(lazy),
        lambda: layers.Normalization().adapt(lazy),
        lambda: Dataset.from_tensor_slices(lazy),
    ):
        with pytest.raises(TypeError, match=r"lazy LazyFrame.*\.collect\(\)"):
            use()


def test_repeated_and_default_names_and_names_that_are_no_strings():
    twice = pa.table(list(COLUMNS.values()), names=["a", "b", "a"])
    model = linear()
    model.fit(twice, Y, verbose=0)
    assert_identical(model.predict(twice, verbose=0), model.predict(X, verbose=0))
    assert_identical(model.predict(pl.DataFrame(X), verbose=0), model.predict(X, verbose=0))
    for other in twice.select([1, 0, 2]), twice.select([0, 1]):
        with pytest.raises(ValueError, match="several columns named 'a'"):
            model.predict(other)
    for names in [2021, 2020, None], pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]):
        frame, model = table(pd.DataFrame).set_axis(names, axis=1), linear()
        model.fit(frame, Y, verbose=0)
        assert_close(model(frame.iloc[:, ::-1]), model(X))


def test_names_replace_positions_in_later_training():
    model = linear()
    model.fit(pd.DataFrame(X), Y, verbose=0)
    model.fit(table(pd.DataFrame), Y, verbose=0)
    assert_close(model(table(pl.DataFrame, "cab")), model(X))


def test_a_row_of_a_frame_is_matched_by_name():
    model, backwards = linear(Input((3,))), pd.DataFrame(X[:, ::-1], columns=list("cba"))
    model.fit(table(pd.DataFrame), Y, verbose=0)
    assert_close(model.predict([backwards.iloc[0], backwards.iloc[1]], verbose=0), model(X[:2]))


@pytest.mark.parametrize("file", ["m.weights.h5", "m.h5", "m.keras"])
@pytest.mark.parametrize("is_built", [False, True])
def test_names_come_with_the_weights(tmp_path, file, is_built):
    model = linear(adapted(table(pl.DataFrame)))
    model.fit(table(pl.DataFrame), Y, verbose=0)
    (model.save_weights if "weights" in file else model.save)(tmp_path / file)
    fresh = linear(*[Input((3,))] * is_built, layers.Normalization())
    fresh.load_weights(tmp_path / file)
    assert_close(fresh.predict(table(pd.DataFrame, "cab"), verbose=0), model(X))
    assert_close(fresh.layers[0](table(pd.DataFrame, "cab")), SCALED)


def test_names_come_with_a_checkpoint_and_a_saved_model(tmp_path):
    model, fresh, other = linear(Input((3,))), linear(), table(pd.DataFrame, "cab")
    model.fit(table(pl.DataFrame), Y, verbose=0)
    path = kerasish.Checkpoint(model=model).save(tmp_path / "run")
    kerasish.Checkpoint(model=fresh).restore(path).expect_partial()
    assert_close(fresh(other), model(X))
    model.export(tmp_path / "saved")
    assert_close(kerasish.saved_model.load(tmp_path / "saved").serve(other), model(X))


def test_other_ways_into_a_model_match_names_too():
    model, other = linear(Input((3,))), pd.DataFrame(X[:, ::-1], columns=list("cba"))
    model.train_step((table(pl.DataFrame), Y))
    expected = model.evaluate(X, Y, verbose=0)
    model.reset_metrics()
    assert_close(model.test_step((other, Y))["loss"], expected)
    assert_close(Scaling(model)(x=other), model(X))

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return other.iloc[index]

    for rows in Rows(), Dataset.from_generator(lambda: map(Rows().__getitem__, range(4))).batch(3):
        assert_close(model.predict(rows, verbose=0), model(X))
    windows = kerasish.preprocessing.sequence.TimeseriesGenerator(other, Y, 1)
    model = Sequential([adapted(table(pl.DataFrame))])
    assert_close(model.predict(windows, verbose=0)[:, 0], SCALED[:3])


def test_statistics_from_a_frame_bring_its_names():
    frame, other = table(pd.DataFrame), table(pd.DataFrame, "bca")
    assert_close(layers.Normalization(mean=frame.mean(), variance=other.var(ddof=0))(other), SCALED)


def test_a_model_of_some_trained_layers_matches_their_columns():
    model = linear(Input((3,)), layers.Dense(2))
    model.fit(table(pl.DataFrame), Y, verbose=0)
    first = model.layers[0]
    for part in first, Sequential([first]), Model(model.inputs[0], first.output):
        assert_close(part(table(pl.DataFrame, "cab")), first(X))


# --- adapt

SCALED = (X - X.mean(0)) / X.std(0)


def adapted(data):
    layer = layers.Normalization()
    layer.adapt(data)
    return layer


def test_adapt_matches_batches_and_keeps_the_names(make):
    first, other = table(make), table(make, "cba")
    rows = Dataset.from_tensor_slices((first, Y))
    for data in first, [first, other], iter([(first, Y), (other, Y)]), rows, rows.batch(3):
        assert_close(adapted(data)(table(make, "btca")), SCALED)
    with pytest.raises(ValueError, match="no column 'c'.*adapted to 'a', 'b', 'c'"):
        adapted(first)(table(make, "ab"))


class Scaling(Model):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def call(self, x):
        return self.scale(x)


@pytest.mark.parametrize(
    "around",
    [
        lambda scale: Sequential([scale]),
        lambda scale: Sequential([layers.Dropout(0.0), scale]),
        lambda scale: Sequential([Input((3,)), layers.Pipeline([scale])]),
        lambda scale: Model(x := Input((3,)), scale(x * 1)),
        Scaling,
    ],
)
def test_a_model_feeds_an_adapted_layer_in_its_order(around):
    model = around(adapted(table(pl.DataFrame)))
    assert_close(model.predict(table(pd.DataFrame, "cab"), verbose=0), SCALED)
    with pytest.raises(ValueError, match="no column 'c'"):
        model.predict(table(pd.DataFrame, "bca").rename(columns={"c": "d"}))


def test_each_input_has_the_names_of_its_adapted_layer(tmp_path):
    inputs = Input((2,)), Input((2,))
    scales = [adapted(table(pl.DataFrame, names)) for names in ("ab", "cb")]
    Model(inputs, [scale(x) for scale, x in zip(scales, inputs, strict=True)]).save(
        tmp_path / "model.keras"
    )
    model = kerasish.models.load_model(tmp_path / "model.keras")
    assert_close(model([table(pd.DataFrame)] * 2), [SCALED[:, :2], SCALED[:, :0:-1]])


def test_an_adapted_layer_has_no_say_in_another_input():
    deep, wide = Input((2,)), Input((3,))
    model = Model([deep, wide], [adapted(table(pl.DataFrame, "ab"))(deep), wide * 1])
    assert_close(model([table(pl.DataFrame, "cba")] * 2), [SCALED[:, :2], X[:, ::-1]])


def test_an_order_that_contradicts_an_adapted_layer_is_refused():
    scale = adapted(table(pl.DataFrame))
    model = linear(scale)
    model.fit(table(pl.DataFrame, "bac"), Y, verbose=0)
    scale.adapt(table(pl.DataFrame, "cba"))
    with pytest.raises(ValueError, match="adapted to the columns 'c', 'b', 'a'.*as 'a', 'b', 'c'"):
        model.predict(table(pl.DataFrame))
    part = Model(x := Input((3,)), adapted(table(pl.DataFrame, "ab"))(x[:, :2]))
    assert_close(part(table(pl.DataFrame)), SCALED[:, :2])
    with pytest.raises(ValueError, match="adapted to the columns 'a', 'b'.*as 'b', 'a', 'c'"):
        part(table(pl.DataFrame, "bac"))


def test_lookups_adapt_to_a_series(make):
    words = make({"word": ["b", "a", "b"]})["word"]
    layer = layers.StringLookup()
    layer.adapt(words)
    assert layer(words).tolist() == [1, 2, 1]


# --- Indexes


@pytest.mark.parametrize("index", [[3, 2, 1, 0], [1, 2, 3, 4], [0, 0, 1, 2], list("pqrs")])
def test_rows_whose_labels_disagree_are_never_paired(index):
    x, y, other, model = table(pd.DataFrame), pd.Series(Y), pd.Series(Y, index), linear()
    inputs = Input((1,)), Input((1,))
    pair = Model(inputs, layers.add(inputs))
    for use in (
        lambda: model.fit(x, other),
        lambda: model.fit(x, other.to_frame()),
        lambda: model.fit(x, y, sample_weight=other),
        lambda: model.fit(X, y, sample_weight=other),
        lambda: model.fit(x, y, validation_data=(x, other)),
        lambda: model.fit(iter([(x, other)])),
        lambda: model.evaluate(x, other),
        lambda: model.train_on_batch(x, other),
        lambda: pair.predict([y, other]),
        lambda: pair([y, other]),
        lambda: Dataset.from_tensor_slices((x, {"y": other})),
        lambda: Dataset.zip(*map(Dataset.from_tensor_slices, (x, other))),
        lambda: list(Dataset.from_generator(lambda: [(x, other)])),
        lambda: kerasish.utils.split_dataset((x, other), 2),
    ):
        with pytest.raises(ValueError, match=r"indexes of .* disagree: row \d is .*\.loc\["):
            use()
    expected = model.evaluate(X, Y, verbose=0)
    assert model.evaluate(x.set_axis(index), other, verbose=0) == expected
    assert model.evaluate(table(pl.DataFrame), other, verbose=0) == expected


def test_windows_of_a_frame_are_samples_with_indexes_of_their_own():
    x, model = table(pd.DataFrame), Sequential([Input((2, 3)), layers.Identity()])
    assert_close(model.predict([x[:2], x[2:][["c", "b", "a"]]], verbose=0), X.reshape(2, 2, 3))


def test_narwhals_waits_for_a_frame():
    run_python(
        "import sys, numpy, kerasish; kerasish.backend.set_backend('numpy')\n"
        "kerasish.Sequential([kerasish.layers.Dense(1)]).predict([[1.0]], verbose=0)\n"
        "assert 'narwhals' not in sys.modules"
    )
