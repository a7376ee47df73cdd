"""`kerasish predict` on CSV files."""

import re

import fsspec
import numpy as np
import pytest

from kerasish import Input, Model, Sequential, layers
from kerasish.cli import main
from tests.support import using_backend

pd = pytest.importorskip("pandas")


@pytest.fixture
def predict(tmp_path, capsys):
    """The rows that a model gives for a file, or the error."""

    def predict(model, content, *options):
        model.save(tmp_path / "model.keras")
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "rows.CSV").write_bytes(data)
        paths = [str(tmp_path / name) for name in ("model.keras", "rows.CSV", "y.npy")]
        with using_backend("numpy"):
            status = main(["predict", *paths[:2], "-o", paths[2], *options])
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
        "Größe\tLIFT\n1.5\t1\n-2\t0\n",
        'größe, lift\r"1,5", 1\r-2, 0\r',
        'sep=|\n"größe"|"lift"\n"1.5"|1\n-2|0\n',
    ],
)
def test_columns_are_found_by_name(predict, content):
    assert predict(identity(["größe", "lift"]), content) == [[1.5, 1], [-2, 0]]


@pytest.mark.parametrize("content", ["p,q\n1.5,2\n", "1.5,2\n", "p;q\n1,5;2\n", "1,5;2"])
def test_a_model_without_names_takes_the_columns_in_order(predict, content):
    assert predict(identity(), content) == [[1.5, 2]]


def test_a_sample_is_not_taken_for_a_header_of_numbers(predict):
    assert predict(identity([0, 1]), "5,6\n0,1\n7,8\n") == [[5, 6], [0, 1], [7, 8]]
    assert predict(identity([0, 1]), "0,1\n7,8\n", "--header-line", "1") == [[7, 8]]
    assert predict(identity([20, 10]), "10,20\n1,2\n") == [[2, 1]]
    assert "no column '20'" in predict(identity([20, 10]), "1,2\n20,10\n3,4\n")


def test_a_first_row_that_may_be_a_header_is_not_guessed_at(predict):
    assert "a header or a sample" in predict(identity(), "0,1\n5,6\n")
    assert "'n/a' in line 1" in predict(identity(), "3,n/a\n5,6\n")


def test_a_missing_value_in_a_lone_column_is_not_an_empty_row(predict):
    model = Sequential([Input((1,)), layers.Identity()])
    assert "'' in line 3" in predict(model, 'a\n1\n""\n2\n')
    assert "no value in line 3" in predict(model, "a\n1\n\n2\n")
    assert predict(model, "a\n1\n2\n\n") == [[1], [2]]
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
        ("a;b\n1,234;2\n", "'1,234' in line 2, in the column 'a', which may be 1234 or 1.234"),
        ("a;b\n1;2\n3;1.250\n", "'1.250' in line 3, in the column 'b', which may be 1.25 or 1250"),
        ("a\tb\n1\t23.400\n", "'23.400' in line 2"),
        ('a,b\n"1,250",2\n', "'1,250' in line 2"),
        ('a,b,c\n1.250,2,"41,5"\n', "'1.250' in line 2"),
        ("a;b\n1,5;1.25\n", "'1.25' in line 2, in the column 'b', expected a number"),
        ("a,b\n1_0,2\n", "'1_0' in line 2"),
        ('a,b,c\n1,2,x\n3,4,"big\n5,6,x\n', "quote that is not closed.*line 3"),
        ('a,b,c\n1,2,"big\n3,4,"small"\n', "quote that is not closed.*line 2"),
        pytest.param('a,b,c\n1,2,"x\n' + "3,4,y\n" * 30000, "not closed.*line 2", id="long"),
        ("a,b,ß\n1,2,3\n".encode("cp1252"), "--encoding"),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding"),
        ("a,b\n1,5,2\n", "3 fields in line 2"),
        ("a,b\n1\n", "1 fields in line 2"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        (b"PK\x03\x04\x81\x90", "not a CSV file"),
    ],
)
def test_a_file_that_is_unclear_is_refused(predict, content, message):
    assert re.search(message, predict(identity(["a", "b"]), content))


@pytest.mark.parametrize(
    "content, options, expected",
    [
        ("a;b\n41,5;1.250\n1;1.234.567,5\n", [], [[41.5, 1250], [1, 1234567.5]]),
        ("a;b\n41.5;1.250\n", [], [[41.5, 1.25]]),
        ("a,b\n2,1.250\n", [], [[2, 1.25]]),
        ('a,b\n.5,"1,250.5"\n', [], [[0.5, 1250.5]]),
        ("a;b\n2;1.250\n", ["--decimal", ","], [[2, 1250]]),
        ("a;b\n2;1.250\n", ["--decimal", "."], [[2, 1.25]]),
        ("a:b\n1:2\n", ["--separator", ":"], [[1, 2]]),
        ("ß\tb\ta\n1\t2\t3\n".encode("utf-16"), ["--encoding", "utf-16"], [[3, 2]]),
        ('a,b,c\n1,2,5" nail\n3,4,"two\nlines"\n', [], [[1, 2], [3, 4]]),
    ],
)
def test_numbers_are_read_as_the_file_or_an_option_says(predict, content, options, expected):
    assert predict(identity(["a", "b"]), content, *options) == expected


def test_a_first_row_of_text_is_a_header_only_if_that_is_known(predict):
    word = Input((1,), dtype="string", name="word")
    model = Model(word, layers.StringLookup(vocabulary=["a", "b"])(word)[:, 0])
    assert "a header or a sample" in predict(model, "a\nb\n")
    assert predict(model, "a\nb\n", "--header-line", "0") == [1, 2]
    assert predict(model, "Title\ntext\nb\n", "--header-line", "2") == [2]
    assert "a header or a sample" in predict(model, "a\nword\nb\n")
    assert predict(model, "id,Word\n7,b\n") == [2]


def test_columns_go_in_the_order_of_an_adapted_layer(predict):
    scale = layers.Normalization()
    scale.adapt(pd.DataFrame({"a": [-1.0, 1.0], "b": [-2.0, 2.0]}))
    model = Sequential([Input((2,)), layers.Dropout(0.5), scale])
    assert predict(model, "b,a\n8,3\n") == [[3, 4]]


def test_files_may_be_urls(url):
    identity(["a", "b"]).save(f"{url}/model.keras")
    with fsspec.open(f"{url}/x.csv", "w") as table, fsspec.open(f"{url}/x.npy", "wb") as array:
        table.write("b,a\n2,1\n")
        np.save(array, [[1.0, 2.0]])
    for name in "x.csv", "x.npy":
        with using_backend("numpy"):
            assert not main(
                ["predict", f"{url}/model.keras", f"{url}/{name}", "-o", f"{url}/y.npy"]
            )
        with fsspec.open(f"{url}/y.npy") as file:
            assert np.load(file).tolist() == [[1, 2]]
