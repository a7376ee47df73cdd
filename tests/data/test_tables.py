"""`kerasish predict` on CSV files."""

import numpy as np
import pytest

from kerasish import Input, Model, Sequential, layers
from kerasish.cli import main
from tests.support import using_backend

pd = pytest.importorskip("pandas")


@pytest.fixture
def predict(tmp_path, capsys):
    """The rows that a model gives for a file, or the error."""

    def predict(model, content):
        model.save(tmp_path / "model.keras")
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "rows.CSV").write_bytes(data)
        paths = [str(tmp_path / name) for name in ("model.keras", "rows.CSV", "y.npy")]
        with using_backend("numpy"):
            status = main(["predict", *paths[:2], "-o", paths[2]])
        return capsys.readouterr().err if status else np.load(paths[2]).tolist()

    return predict


def identity(names=None):
    model = Sequential([Input((2,)), layers.Dense(2, use_bias=False)])
    if names:
        model.compile("sgd", "mse")
        model.fit(pd.DataFrame(np.ones((1, 2)), columns=names), np.ones((1, 2)), verbose=0)
    model.set_weights([np.eye(2)])
    return model


@pytest.mark.parametrize(
    "content",
    [
        "größe,lift\n1.5,True\n-2,false\n",
        ',lift,note,größe\r\n0,1,"a, b\nc",1.5\r\n\r\n1,0,,-2e0',
        "Flats, 2020\n\n größe ; lift ;\n1,5;1;\n;;\n\N{MINUS SIGN}2;0;\n".encode("utf-8-sig"),
        "Größe\tLIFT\n1.5\t1\n-2\t0\n".encode("utf-16"),
        'größe, lift\r"1,5", 1\r-2, 0\r'.encode("cp1252"),
    ],
)
def test_columns_are_found_by_name(predict, content):
    assert predict(identity(["größe", "lift"]), content) == [[1.5, 1], [-2, 0]]


@pytest.mark.parametrize("content", ["p,q\n1.5,2\n", "1.5,2\n", "p;q\n1,5;2\n", "1,5;2"])
def test_a_model_without_names_takes_the_columns_in_order(predict, content):
    assert predict(identity(), content) == [[1.5, 2]]


def test_a_first_row_that_may_be_a_header_is_not_guessed_at(predict):
    assert "a header or a sample" in predict(identity(), "0,1\n5,6\n")
    assert "'n/a' in line 1" in predict(identity(), "3,n/a\n5,6\n")


def test_a_missing_value_in_a_lone_column_is_not_an_empty_row(predict):
    model = Sequential([Input((1,)), layers.Identity()])
    assert "'' in line 3" in predict(model, 'a\n1\n""\n2\n')
    assert predict(identity(), "a,b\n  \n1,2\n") == [[1, 2]]


@pytest.mark.parametrize("as_dict", [False, True])
def test_each_input_gets_the_column_of_its_name(predict, as_dict):
    word, number = Input((1,), dtype="string", name="word"), Input((), dtype="int64", name="id")
    found = layers.StringLookup(vocabulary=["007", "b"])(word)
    place = layers.IntegerLookup(vocabulary=[2**60, 2**60 + 1])(number)
    inputs = {"word": word, "id": number} if as_dict else [word, number]
    model = Model(inputs, found[:, 0] * 10 + place)
    assert predict(model, f"id,word\n{2**60 + 1},007\n{2**60},b\n") == [12, 21]


@pytest.mark.parametrize(
    "content, message",
    [
        ("a,c\n1,2\n", "no column 'b'"),
        ("1,2\n3,4\n", "no column 'a', 'b'"),
        ("a,b,b\n1,2,3\n", "several columns named 'b'"),
        ("a,b\n1,2\n\n3,\n", "'' in line 4, in the column 'b'"),
        ("a,b\n1,two\n", "'two' in line 2, in the column 'b'"),
        ("a;b\n1,234;2\n", "'1,234' in line 2"),
        ("a;b\n1,5;1.234\n", "'1,5' in line 2"),
        ("a,b\n1,5,2\n", "3 fields in line 2"),
        ("a,b\n1\n", "1 fields in line 2"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        (b"PK\x03\x04\x81\x90", "not a CSV file"),
    ],
)
def test_a_file_that_is_unclear_is_refused(predict, content, message):
    assert message in predict(identity(["a", "b"]), content)
