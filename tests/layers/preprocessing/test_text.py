import copy
import re
import sys

import numpy as np
import pytest

import kerasish
from kerasish import Input, layers
from kerasish.layers import Hashing, IntegerLookup, StringLookup, TextVectorization
from tests.support import assert_close, assert_identical

TEXTS = ["good film", "bad film", "very good", "very, very bad!"] * 4
LABELS = np.array([1, 0, 1, 0] * 4)


def adapted(layer, data):
    layer.adapt(data)
    return layer


# --- Tokens.


def test_text_in_any_script():
    layer = adapted(TextVectorization(), ["Привет привет ÉCOLE", "猫\u3000犬 مرحبا नमस्ते 🙂"])
    words = {"привет", "école", "猫", "犬", "مرحبا", "नमस्ते", "🙂"}
    assert set(layer.get_vocabulary(False)) == words
    assert layer(["ПРИВЕТ!".encode(), "x"]).tolist() == [[2], [1]]


def test_a_vocabulary_made_by_keras_keeps_its_ids():
    layer = TextVectorization(vocabulary=["École", "école", "a\xa0b"])
    assert layer(["ÉCOLE école a\xa0B"]).tolist() == [[2, 3, 4]]


def test_callables_get_a_str():
    seen = []

    def standardize(text):
        seen.append(type(text))
        return re.sub("<br>", "|", text)

    layer = TextVectorization(standardize=standardize, split=lambda text: text.split("|"))
    layer.adapt(np.array(["ё ж<br>b", "b"]))
    assert layer(["b|ё ж".encode()]).tolist() == [[2, 3]]
    assert set(seen) == {str}
    with pytest.raises(TypeError, match="split function gave 'a', expected a list"):
        TextVectorization(split=str.lower).adapt(["a"])
    with pytest.raises(TypeError, match="standardize function gave None"):
        TextVectorization(standardize=lambda text: None).adapt(["a"])


def test_bytes_are_read_in_the_layers_encoding():
    model = kerasish.Sequential([StringLookup(vocabulary=["é"], encoding="latin-1")])
    assert model.predict([b"\xe9", b"e"], verbose=0).tolist() == [1, 0]
    with pytest.raises(ValueError, match="expected utf-8 text. Pass their encoding"):
        StringLookup(vocabulary=["é"])([b"\xe9"])


def test_one_hot_text_pads_with_zero_vectors():
    layer = TextVectorization(vocabulary=["a", "b"], output_mode="one_hot")
    assert layer(["b c", "a"]).tolist() == [[[0, 0, 1], [1, 0, 0]], [[0, 1, 0], [0, 0, 0]]]


# --- adapt.


class Indexed:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return np.array(TEXTS[index * 4 :][:4]), LABELS[:4]


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.array(TEXTS),
        lambda: np.array(TEXTS, "S")[:, None],
        lambda: np.array(TEXTS, "T"),
        lambda: tuple(TEXTS),
        lambda: iter(TEXTS),
        lambda: [TEXTS[:5], TEXTS[5:]],
        lambda: [(TEXTS[:8], [0] * 8), (TEXTS[8:], [1] * 8)],
        lambda: zip(TEXTS, LABELS, strict=True),
        lambda: iter([tuple(TEXTS[:14]), tuple(TEXTS[14:])]),
        Indexed,
        lambda: pytest.importorskip("pandas").Series(TEXTS, index=range(16, 0, -1)),
    ],
)
def test_adapt_takes_any_source(source):
    layer = adapted(TextVectorization(output_mode="tf_idf"), source())
    assert layer.get_vocabulary() == ["[UNK]", "very", "good", "film", "bad"]
    assert_close(layer(["very very"])[0, 1], np.array(2 * np.log(1 + 16 / 9)))


def test_adapt_starts_afresh_and_stops_after_steps():
    layer = adapted(StringLookup(), ["z"])
    layer.adapt(iter([["a"], ["b", "b"], ["c"]]), steps=2)
    assert layer.get_vocabulary() == ["[UNK]", "b", "a"]
    twin = StringLookup.from_config(layer.get_config())
    twin.adapt([["a", "c"], ["c"]])
    assert twin.get_vocabulary(False) == ["c", "a"]


def test_a_width_that_a_model_uses_cannot_change():
    layer = adapted(StringLookup(output_mode="one_hot"), ["a", "b"])
    kerasish.Sequential([Input((1,), dtype="string"), layer, layers.Dense(1)])
    layer.adapt(["c", "d"])
    with pytest.raises(ValueError, match="would be 2 wide, but a model was built on a width of 3"):
        layer.adapt(["e"])
    assert layer.get_vocabulary(False) == ["d", "c"]


def test_a_vocabulary_from_any_iterable_can_be_copied():
    layer = copy.deepcopy(StringLookup(vocabulary={"a": 5, "b": 3}.keys()))
    assert layer.get_config()["vocabulary"] == ["a", "b"]


def test_a_config_of_keras_states_the_width_before_the_vocabulary():
    config = {"output_mode": "count", "vocabulary_size": 4, "oov_method": "floormod"}
    assert StringLookup.from_config(config)(Input((2,), dtype="string")).shape == (None, 4)


# --- Integers.


def test_large_ids_stay_exact_through_a_float_input(backend):
    ids = np.array([2**62 + 1, 2**62, 2**24 + 1, 2**24])
    for start in [], [Input(())], [Input((), dtype="int64")]:
        model = kerasish.Sequential([*start, IntegerLookup(vocabulary=ids)])
        assert model.predict(ids, verbose=0).tolist() == [1, 2, 3, 4]
        assert model(ids.tolist()).tolist() == [1, 2, 3, 4]
    assert IntegerLookup(vocabulary=ids, invert=True)([1, 2]).tolist() == ids[:2].tolist()
    assert IntegerLookup(vocabulary=ids)(ids[2:].astype("float64")).tolist() == [3, 4]


@pytest.mark.parametrize("make", [lambda: IntegerLookup(vocabulary=[1]), lambda: Hashing(9)])
def test_ids_that_a_float_may_have_rounded_are_refused(make):
    with pytest.raises(ValueError, match="float32 rounds ids of this size"):
        kerasish.Sequential([Input(()), make()]).predict(np.array([2.0**24 + 1]), verbose=0)
    with pytest.raises(ValueError, match=r"got 1.5 at index \[1\], expected whole"):
        make()([1, 1.5])


# --- Strings into models.


class Subclassed(kerasish.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


def functional(parts):
    x = inputs = Input((1,), dtype="string")
    for part in parts:
        x = part(x)
    return kerasish.Model(inputs, x)


def classifier():
    return [
        adapted(TextVectorization(), TEXTS),
        layers.Embedding(6, 4, mask_zero=True),
        layers.GlobalAveragePooling1D(),
        layers.Dense(1, "sigmoid"),
    ]


@pytest.mark.parametrize(
    "make",
    [
        functional,
        Subclassed,
        kerasish.Sequential,
        lambda parts: kerasish.Sequential([Input((), dtype="string"), *parts]),
        lambda parts: functional([layers.Pipeline(parts[:2]), Subclassed(parts[2:])]),
    ],
)
@pytest.mark.parametrize(
    "form", [list, np.array, lambda x: pytest.importorskip("pandas").Series(x)]
)
def test_strings_go_straight_into_a_model(make, form):
    model, x = make(classifier()), form(TEXTS)
    model.compile(kerasish.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    model.fit(x, LABELS, batch_size=4, epochs=8, validation_split=0.25, verbose=0)
    assert model.evaluate(x, LABELS, verbose=0)[1] == 1
    assert_close(model.predict(x, batch_size=3, verbose=0), model(x))
    assert_close(model(TEXTS[:1]), model(x)[:1])
    lines = []
    model.summary(print_fn=lines.append)
    assert "(None, None, 4)" in "\n".join(lines)


def test_text_in_custom_steps_and_from_a_generator():
    class Custom(Subclassed):
        def train_step(self, data):
            return super().train_step(data)

    model = Custom(classifier())
    model.compile(kerasish.optimizers.Adam(0.1), "binary_crossentropy")
    batches = ((TEXTS, LABELS) for _ in range(10))
    losses = model.fit(batches, steps_per_epoch=5, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]


def test_columns_of_text_and_numbers(backend):
    class Mixed(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.lookup = StringLookup(vocabulary=["a", "b"])

        def call(self, x):
            town, age = (x["town"], x["age"]) if isinstance(x, dict) else x
            return kerasish.ops.add(self.lookup(town), age)

    inputs = [Input((), dtype="string", name="town"), Input((), name="age")]
    towns, ages = ["b", "?", "a"], [10.0, 20.0, 30.0]
    for model in Mixed(), kerasish.Model(inputs, Mixed()(inputs)):
        for x in {"town": towns, "age": ages}, [towns, ages], [towns, np.array(ages)]:
            assert_identical(model.predict(x, verbose=0), np.array([12, 20, 31]))
            assert_identical(model(x), np.array([12, 20, 31]))


def test_a_model_can_give_strings(backend):
    model = kerasish.Sequential([StringLookup(vocabulary=["no", "да"], invert=True)])
    assert model.predict([2, 1, 0], batch_size=2, verbose=0).tolist() == ["да", "no", "[UNK]"]


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize("at", [0, 2])
def test_a_missing_string_is_shown(missing, at):
    texts = ["a", "b", "c"]
    texts[at] = missing
    model = kerasish.Sequential(classifier())
    for use in model, model.predict, TextVectorization().adapt:
        for x in texts, np.array(texts, object):
            with pytest.raises(ValueError, match=rf"{missing} at index \[{at}\].*Fill missing"):
                use(x)


def test_a_flat_batch_is_not_merged_into_one_vector():
    layer = StringLookup(vocabulary=["a"], output_mode="count")
    assert layer(["a", "b", "a"]).tolist() == [1, 2]
    assert layer([]).tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"got shape \(3,\).*Pass x\[:, None\]"):
        kerasish.Sequential([layer]).predict(["a", "b", "a"], verbose=0)


# --- Vocabulary files.


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline, end", [("\n", ""), ("\r\n", "\r\n  \r\n\r\n"), ("\r", "\r")])
@pytest.mark.parametrize("specials", [[], ["", "[UNK]"]])
def test_vocabulary_files_as_editors_save_them(encoding, newline, end, specials, tmp_path):
    tokens, path = ["é", " ", "a\u2028b", "x y"], tmp_path / "words.txt"
    path.write_bytes((newline.join(specials + tokens) + end).encode(encoding))
    layer = TextVectorization(vocabulary=path)
    path.unlink()
    assert TextVectorization.from_config(layer.get_config()).get_vocabulary(False) == tokens


@pytest.mark.parametrize(
    "make, content, message",
    [
        (StringLookup, b"a\n\nb\n", "empty line 2"),
        (StringLookup, b"a\n\xe9\n", "not utf-8 text at line 2"),
        (StringLookup, "a\nb".encode("utf-16-le"), "NUL bytes"),
        (StringLookup, "a\nb".encode("utf-16"), "not utf-8 text at line 1.*encoding="),
        (StringLookup, b"a\nb\na\n", "'a' twice, as items 1 and 3"),
        (StringLookup, b"\n", "is empty"),
        (StringLookup, b"\na\n", "empty line 1"),
        (IntegerLookup, b"1\n2.5\n", "'2.5' on line 2"),
    ],
)
def test_a_bad_vocabulary_file_is_explained(make, content, message, tmp_path):
    (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        make(vocabulary=str(tmp_path / "words.txt"))


def test_doubtful_lines_are_refused_and_integers_read(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text(f"-5\n{2**62 + 1} \n")
    assert IntegerLookup(vocabulary=path).get_vocabulary() == [-1, -5, 2**62 + 1]
    with pytest.raises(ValueError, match="on line 2. A whole line is the token"):
        StringLookup(vocabulary=path)


# --- Refusals.


@pytest.mark.parametrize(
    "act, message",
    [
        (lambda: TextVectorization()(["a"]), "no vocabulary yet. Call adapt"),
        (lambda: TextVectorization(vocabulary=["a"])([["a", "b"]]), "pass split=None"),
        (lambda: TextVectorization(vocabulary=["a"])([1]), "got numbers"),
        (lambda: TextVectorization(output_mode="count", output_sequence_length=3), "expected None"),
        (lambda: TextVectorization(split="comma"), "split='comma'"),
        (lambda: TextVectorization().adapt(iter([])), "got no data"),
        (lambda: TextVectorization().adapt(["", "!"]), "found no token"),
        (lambda: TextVectorization.from_config({"vocabulary": "words.txt"}), "no other file"),
        (lambda: StringLookup(vocabulary=["a"]).adapt(["b"]), "was given a vocabulary"),
        (lambda: StringLookup(vocabulary=["a"], num_oov_indices=0)(["a", "b"]), "got 'b'"),
        (lambda: StringLookup(vocabulary={"a", "b"}), "Pass sorted"),
        (lambda: StringLookup(vocabulary=["a", "b"], max_tokens=2), "needs 3 ids"),
        (lambda: StringLookup(vocabulary=["a", ""], mask_token=""), "reserved token ''"),
        (lambda: StringLookup(vocabulary=["a"], output_mode="tf_idf"), "idf_weights go with"),
        (lambda: StringLookup(pad_to_max_tokens=True), "max_tokens=None"),
        (lambda: IntegerLookup(vocabulary=[1])(["a"]), "got strings"),
        (lambda: IntegerLookup(salt=3), "'farmhash', for a salt"),
        (lambda: Hashing(3, mask_value=0)(["a"]), "expected a string"),
        (lambda: layers.CategoryEncoding(3)([0, 3]), "got the id 3"),
    ],
)
def test_refusals(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_hashing_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "farmhash", None)
    with pytest.raises(ImportError, match=r"kerasish\[hashing\]"):
        Hashing(3)(["a"])
    assert StringLookup(vocabulary=["a"], num_oov_indices=2)(["a"]).tolist() == [2]


def test_a_config_cannot_ask_for_a_vast_table():
    config = layers.IntegerLookup(vocabulary=[3]).get_config() | {"num_oov_indices": 10**12}
    with pytest.raises(ValueError, match=r"num_oov_indices=1000000000000.*at most 2\*\*24"):
        layers.IntegerLookup.from_config(config)
