import copy
import itertools
import pickle

import numpy as np
import pytest

import kerasish
from kerasish import Input, Model, Sequential, layers
from kerasish.data import Dataset
from tests.support import ROOT, assert_close, assert_identical

pd = pytest.importorskip("pandas")
NAMES = ["size", "rooms", "garden", "floor", "lift", "zone"]


@pytest.fixture
def frame(rng):
    columns = {
        "size": rng.normal(size=12),
        "rooms": pd.array(rng.integers(1, 5, 12), "Int64"),
        "garden": rng.random(12) > 0.5,
        "floor": rng.integers(0, 9, 12).astype("uint8"),
        "lift": pd.array(rng.random(12) > 0.5, "boolean"),
        "zone": pd.Categorical(rng.choice([10, 30], 12)),
    }
    return pd.DataFrame(columns, index=range(24, 0, -2))


def numbers(frame):
    return np.array([[float(value) for value in row] for row in frame.itertuples(index=False)])


class Subclassed(Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(1)

    def call(self, x):
        return self.dense(x)


def functional():
    x = Input((6,))
    return Model(x, layers.Dense(1)(x))


def compiled(make=functional):
    kerasish.utils.set_random_seed(0)
    model = make()
    model.compile("adam", "mse")
    return model


def trained(frame, make=functional):
    model = compiled(make)
    model.fit(frame, frame["size"], verbose=0)
    return model


def test_a_mixed_frame_trains_as_its_numbers_do(frame):
    options = dict(batch_size=4, epochs=2, validation_split=0.25, class_weight={1: 3.0}, verbose=0)
    x, expected = numbers(frame), compiled()
    expected.fit(x, x[:, 4], sample_weight=x[:, 1], **options)
    model = compiled()
    model.fit(frame, frame["lift"], sample_weight=frame["rooms"], **options)
    assert_close(
        [model.weights, model.history.history], [expected.weights, expected.history.history]
    )


def reloaded(suffix):
    def reload(model, folder):
        model.save(folder / f"model{suffix}")
        return kerasish.models.load_model(folder / f"model{suffix}", {"Subclassed": Subclassed})

    return reload


def cloned(model, _):
    clone = kerasish.models.clone_model(model)
    clone.set_weights(model.get_weights())
    return clone


COPIES = {
    "itself": lambda model, _: model,
    "keras": reloaded(".keras"),
    "h5": reloaded(".h5"),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "clone": cloned,
    "stacked": lambda model, _: Sequential([model, layers.Identity()]),
    "wrapped": lambda model, path: reloaded(".keras")(Model(x := Input((6,)), model(x)), path),
}


@pytest.mark.parametrize("make", [functional, lambda: Sequential([layers.Dense(1)]), Subclassed])
@pytest.mark.parametrize("how", COPIES)
def test_columns_are_matched_by_name(frame, rng, tmp_path, make, how):
    model = trained(frame, make)
    expected = model.predict(numbers(frame), verbose=0)
    model = COPIES[how](model, tmp_path)
    other = frame.assign(note="text").iloc[:, rng.permutation(7)]
    assert_identical(model.predict(other, verbose=0), expected)
    assert_identical(model.predict_on_batch(other), expected)
    assert_close(model(other), expected)
    with pytest.raises(ValueError, match="no column 'garden' in x.*trained on 'size', 'rooms'"):
        model.predict(frame.rename(columns={"garden": "yard"}))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_opens_a_file_with_columns(keras, frame, tmp_path, suffix):
    model, x = trained(frame), numbers(frame)
    model.save(tmp_path / f"model{suffix}")
    theirs = keras.models.load_model(tmp_path / f"model{suffix}", compile=False)
    assert_close(theirs(x), model.predict(x, verbose=0))


def test_the_first_file_with_columns_still_loads():
    model = kerasish.models.load_model(ROOT / "tests/formats/version_1/columns.keras")
    assert model.predict(pd.DataFrame({"b": [2.0], "a": [3.0]}), verbose=0) == 3 + 10 * 2


def test_names_hold_in_validation_in_batches_and_in_later_training(frame):
    y, backwards = frame["size"], frame[NAMES[::-1]]
    histories = []
    for other in frame, backwards:
        model = compiled()
        first = model.fit(iter([(frame, y), (other, y)]), validation_data=(other, y), verbose=0)
        second = model.fit(other, y, validation_data=[(other, y)], verbose=0)
        histories.append([first.history, second.history, model.evaluate([other], y, verbose=0)])
    assert histories[0] == histories[1]


def test_one_batch_teaches_the_names(frame):
    model = compiled()
    model.train_on_batch(frame, frame["size"])
    assert_identical(model.predict_on_batch(frame[NAMES[::-1]]), model.predict_on_batch(frame))


def test_normalization_adapts_to_a_mixed_frame(frame):
    layer = layers.Normalization()
    layer.adapt(frame)
    assert_close(np.ravel(layer.mean), numbers(frame).mean(0))


def test_the_columns_of_targets_are_matched_too(frame):
    model = compiled(lambda: Sequential([layers.Dense(2)]))
    y = frame[["size", "floor"]]
    model.fit(frame, y, verbose=0)
    others = y[["floor", "size"]], y.set_axis(["p", "q"], axis=1)
    assert {model.evaluate(frame, other, verbose=0) for other in others} == {
        model.evaluate(frame, numbers(y), verbose=0)
    }


def test_a_frame_without_names_goes_by_position(frame):
    x = numbers(frame)
    named, unnamed = trained(frame), compiled()
    unnamed.fit(pd.DataFrame(x), x[:, 0], verbose=0)
    expected = named.predict(x, verbose=0)
    assert_identical(named.predict(pd.DataFrame(x), verbose=0), expected)
    assert_close(unnamed.predict(frame, verbose=0), expected)
    assert_close(unnamed.predict(pd.DataFrame(x).iloc[:, ::-1], verbose=0), expected)


def test_a_fit_with_a_column_too_many_leaves_no_names_behind(frame):
    model = compiled()
    with pytest.raises(ValueError, match="7"):
        model.fit(frame.assign(price=1.0), frame["size"], verbose=0)
    model.fit(frame, frame["size"], verbose=0)
    assert_identical(model.predict_on_batch(frame[NAMES[::-1]]), model.predict_on_batch(frame))


def test_each_of_several_frames_keeps_its_names_however_it_is_passed(frame):
    a, b = Input((2,), name="a"), Input((4,), name="b")
    model = compiled(lambda: Model([b, a], layers.Dense(1)(layers.concatenate([a, b]))))
    left, right = frame[NAMES[:2]], frame[NAMES[2:]]
    model.fit([right, left], frame["size"], verbose=0)
    expected = model.predict([numbers(right), numbers(left)], verbose=0)
    assert_identical(model.predict({"a": frame, "b": frame}, verbose=0), expected)
    with pytest.raises(ValueError, match=r"no column 'garden'.* in x\[0\]"):
        model.predict([left, right])


@pytest.mark.parametrize("as_dict", [False, True])
def test_columns_go_to_the_inputs_and_outputs_of_their_names(as_dict):
    table = pd.DataFrame({"id": pd.array([2**40 + 1, 5], "Int64"), "word": ["b", "a"], "n": [3, 1]})
    word, number = Input((1,), dtype="string", name="word"), Input((1,), dtype="int64", name="id")
    outputs = [
        layers.StringLookup(vocabulary=["a", "b"], name="n")(word),
        layers.IntegerLookup(vocabulary=[5, 2**40, 2**40 + 1], name="place")(number),
    ]
    model = Model({"word": word, "id": number} if as_dict else [word, number], outputs)
    assert np.hstack(model.predict(table, verbose=0)).tolist() == [[2, 3], [1, 1]]
    model.compile(loss="mae")
    assert model.evaluate(table, table.assign(place=[3, 1]), verbose=0) == [0.5, 0.5, 0]
    with pytest.raises(ValueError, match="no column 'id' in x.*an input for each"):
        model.predict(table[["word"]])


@pytest.mark.parametrize(
    "values, message",
    [
        (["flat", "house"], "text, such as 'flat', in the column 'odd' of x"),
        (pd.Categorical([None, "house"]), "text, such as 'house', in the column 'odd'"),
        (pd.array([1, None], "Int64"), "missing value in the column 'odd' of x, at the index 'q'"),
        (pd.array([None, True], "boolean"), "missing value in the column 'odd'.*'p'"),
        (np.array([1.5, None], object), "missing value in the column 'odd'"),
        (np.array([1.5, "n/a"], object), "'n/a'.* in the column 'odd'"),
        (pd.to_datetime(["2020-01-01"] * 2), "Timestamp.* in the column 'odd'"),
        ([np.ones(2), np.ones(2)], r"column 'odd'.*np\.stack"),
    ],
)
def test_a_column_that_is_not_numbers_is_named(values, message):
    table = pd.DataFrame({"fine": [1.0, 2.0], "odd": values}, index=["p", "q"])
    model = compiled(lambda: Sequential([layers.Dense(1)]))
    with pytest.raises(ValueError, match=message):
        model.fit(table, table["fine"])
    with pytest.raises(ValueError, match=r"in y \(the column 'odd'\)"):
        model.fit(table[["fine"]], table["odd"])


def test_nan_reaches_the_model_as_in_an_array():
    table = pd.DataFrame({"a": [np.nan, 1.0], "b": pd.array([None, 2], "Int64").astype("float32")})
    assert_close(Sequential([layers.Identity()]).predict(table, verbose=0)[1], [1, 2])
    assert np.isnan(Sequential([layers.Identity()]).predict(table, verbose=0)[0]).all()


def test_repeated_names_are_refused_once_their_order_matters(frame):
    twice = frame.set_axis(["size", "a", "a", "b", "c", "d"], axis=1)
    with pytest.raises(ValueError, match="several columns named 'a'"):
        trained(twice).predict(twice.iloc[:, ::-1])


def test_any_mix_of_dtypes_keeps_its_values(rng):
    kinds = ["float16", "float64", "int8", "uint64", "bool", "Int32", "Float32", "boolean", object]
    for pair in itertools.combinations_with_replacement(kinds, 2):
        x = rng.integers(0, 2, (5, 2))
        table = pd.DataFrame(x, columns=["a", "b"]).astype(dict(zip("ab", pair, strict=True)))
        assert (Sequential([layers.Identity()]).predict(table, verbose=0) == x).all(), pair


def zipped(x, y):
    return Dataset.zip(Dataset.from_tensor_slices(x).repeat(), Dataset.from_tensor_slices(y))


PIPELINES = {
    "rows": lambda *data: Dataset.from_tensor_slices(data).batch(5),
    "elements": lambda *data: zipped(*data).filter(lambda x, y: True).batch(5).cache().prefetch(1),
    "whole": lambda *data: Dataset.from_tensors(data),
    "split": lambda *data: Dataset.concatenate(*kerasish.utils.split_dataset(data, 5)).batch(5),
}


@pytest.mark.parametrize("validation", ["rows", "elements"])
@pytest.mark.parametrize("training", PIPELINES)
def test_a_dataset_keeps_the_names_of_its_frames(frame, training, validation):
    y, backwards = np.arange(12.0), frame[NAMES[::-1]]
    model = Sequential([layers.Dense(1)])
    model.compile("sgd", "mse")
    held_out = PIPELINES[validation](backwards, y)
    history = model.fit(PIPELINES[training](frame, y), validation_data=held_out, verbose=0).history
    assert history["val_loss"] == [pytest.approx(model.evaluate(numbers(frame), y, verbose=0))]
    expected = model.predict(numbers(frame), verbose=0)
    assert_close(model.predict(backwards, verbose=0), expected)
    assert_close(model.predict(PIPELINES[training](backwards, y), verbose=0), expected)
    with pytest.raises(ValueError, match="no column 'size'"):
        model.predict(PIPELINES[training](frame[NAMES[1:]], y))


def test_a_function_may_move_columns_so_another_order_is_refused(frame):
    y, backwards = np.arange(12.0), frame[NAMES[::-1]]

    def mapped(x):
        return Dataset.from_tensor_slices((x, y)).map(lambda x, y: (x * 1, y)).batch(5)

    for data in (frame, y), (mapped(frame),):
        model = compiled()
        model.fit(*data, verbose=0)
        expected = model.predict(numbers(frame), verbose=0)
        assert_close(model.predict(mapped(frame), verbose=0), expected)
        with pytest.raises(ValueError, match="trained on the columns 'size'.* as 'zone'"):
            model.predict(mapped(backwards))
    layer = layers.Normalization()
    layer.adapt(mapped(frame))
    for trained_through_map in model, layer:
        assert_close(trained_through_map(frame), trained_through_map(numbers(frame)))
        with pytest.raises(ValueError, match="the columns 'size'.* as 'zone'"):
            trained_through_map(backwards)
    with pytest.raises(ValueError, match="got the columns 'zone'.* after 'size'"):
        Dataset.from_tensor_slices(frame).concatenate(Dataset.from_tensor_slices(backwards))


def test_frames_from_a_datasets_functions_keep_their_names(frame):
    model, parts = trained(frame), (frame[NAMES[::-1]], frame)
    expected = np.tile(model.predict(numbers(frame), verbose=0), (2, 1))
    spec = kerasish.TensorSpec((None, 6), "float32")
    for dataset in (
        Dataset.from_generator(lambda: parts),
        Dataset.from_generator(lambda: parts, output_signature=spec).unbatch().batch(5),
        Dataset.zip(
            Dataset.from_generator(lambda: parts), Dataset.from_tensors(np.ones(12)).repeat()
        ),
        Dataset.range(2).map(lambda i: parts[i]).prefetch(1),
        Dataset.range(2).flat_map(lambda _: Dataset.from_tensor_slices(parts[0])).batch(5),
    ):
        assert_close(model.predict(dataset, verbose=0), expected)
    with pytest.raises(ValueError, match="got the columns 'size'.* after 'zone'"):
        model.predict(Dataset.range(2).flat_map(lambda i: Dataset.from_tensors(parts[i])))


def test_windows_over_time_keep_the_names(frame):
    def windows(x):
        return kerasish.utils.timeseries_dataset_from_array(x, frame["size"][2:], 2)

    model = compiled(lambda: Sequential([layers.Flatten(), layers.Dense(1)]))
    model.fit(windows(frame), verbose=0)
    expected = model.predict(windows(numbers(frame)), verbose=0)
    assert_close(model.predict(windows(frame[NAMES[::-1]]), verbose=0), expected)
    with pytest.raises(ValueError, match="indexes of data and targets disagree"):
        kerasish.utils.timeseries_dataset_from_array(frame, frame["size"].sort_values(), 2)


@pytest.mark.parametrize("make", [Subclassed, lambda: Sequential([layers.Dense(1)])])
def test_a_series_of_inputs_is_one_feature(frame, make):
    model = make()
    model.compile("sgd", "mse")
    model.fit(frame["size"], frame["rooms"], verbose=0)
    expected = model.predict(numbers(frame)[:, :1], verbose=0)
    assert_identical(model.predict(frame["size"], verbose=0), expected)


def test_a_list_of_series_for_one_input_is_its_rows():
    rows = [pd.Series([1.0, 2.0, 3.0]), pd.Series([4.0, 5.0, 6.0])]
    assert Sequential([layers.Identity()]).predict(rows, verbose=0).shape == (2, 3)
