import pickle

import numpy as np
import pytest

from kerasish.preprocessing import text
from kerasish.preprocessing.text import Tokenizer, tokenizer_from_json
from tests.support import assert_close

CORPUS = ["The cat sat, the dog ran!", "", "A cat; a CAFÉ\tand a dog's bone", ["The", "猫"]]
UNSEEN = ["the bird sat on a cat, a cat", "", ["猫", "Dog"]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_words": 5},
        {"num_words": 6, "oov_token": "<unk>"},
        {"char_level": True, "oov_token": "?"},
        {"lower": False, "filters": "!", "split": ","},
        {"analyzer": str.split},
    ],
)
def test_tokenizer_equals_keras(legacy, options):
    ours, theirs = Tokenizer(**options), legacy.text.Tokenizer(**options)
    for tokenizer in ours, theirs:
        tokenizer.fit_on_texts(CORPUS[:2])
        tokenizer.fit_on_texts(iter(CORPUS[2:]))
    for name in "word_index", "index_word", "word_counts":
        assert list(getattr(ours, name).items()) == list(getattr(theirs, name).items())
    assert (ours.word_docs, ours.index_docs) == (theirs.word_docs, theirs.index_docs)
    assert ours.texts_to_sequences(UNSEEN) == theirs.texts_to_sequences(UNSEEN)
    ids = np.array([[0, 1, 2, 7], [99, 3, 3, 5]])
    assert ours.sequences_to_texts(ids) == theirs.sequences_to_texts(ids)
    for mode in "binary", "count", "freq", "tfidf":
        assert_close(ours.texts_to_matrix(UNSEEN, mode), theirs.texts_to_matrix(UNSEEN, mode))


@pytest.mark.parametrize("mode", ["freq", "tfidf"])
def test_matrices_of_ids_equal_keras(legacy, mode):
    ids, results = [[1, 1, 9], [], [0, 2, 1]], []
    for tokenizer in Tokenizer(4), legacy.text.Tokenizer(4):
        tokenizer.fit_on_sequences(ids)
        results.append(tokenizer.sequences_to_matrix(ids, mode))
    assert_close(*results)


def test_json_goes_to_keras_and_back(legacy):
    ours = Tokenizer(6, oov_token="?")
    ours.fit_on_texts(CORPUS)
    theirs = legacy.text.tokenizer_from_json(ours.to_json(indent=1))
    assert theirs.texts_to_sequences(UNSEEN) == ours.texts_to_sequences(UNSEEN)
    copies = [tokenizer_from_json(theirs.to_json()), pickle.loads(pickle.dumps(ours))]
    for tokenizer in ours, *copies:
        tokenizer.fit_on_texts(UNSEEN)
    assert vars(copies[0]) == vars(copies[1]) == vars(ours)


def test_functions_equal_keras(legacy):
    for name, arguments in [
        ("text_to_word_sequence", ()),
        ("text_to_word_sequence", (";", False, "a")),
        ("hashing_trick", (50, "md5")),
        ("hashing_trick", (3, len)),
    ]:
        ours, theirs = getattr(text, name), getattr(legacy.text, name)
        assert ours(CORPUS[2], *arguments) == theirs(CORPUS[2], *arguments)


def test_mistakes_are_pointed_out():
    tokenizer = Tokenizer()
    with pytest.raises(ValueError, match="got nan at index 1"):
        tokenizer.fit_on_texts(["a", float("nan")])
    with pytest.raises(ValueError, match="fit_on_texts first"):
        tokenizer.texts_to_sequences(["a"])
    with pytest.raises(ValueError, match=r"Pass \[text\]"):
        tokenizer.fit_on_texts("a cat")
    for wrong in 1.5, -1:
        with pytest.raises(ValueError, match=f"got the id {wrong}"):
            Tokenizer(5).sequences_to_matrix([[1, wrong]])
    with pytest.raises(TypeError, match="Did you mean 'num_words'"):
        Tokenizer(numwords=3)
    with pytest.raises(ValueError, match="Tokenizer.to_json"):
        tokenizer_from_json("{}")
    with pytest.raises(ValueError, match="tokenizer.json.*not JSON"):
        tokenizer_from_json("tokenizer.json")


def test_a_loaded_tokenizer_waits_for_its_analyzer(legacy):
    tokenizer = Tokenizer(analyzer=str.split)
    tokenizer.fit_on_texts(["A a, a,"])
    loaded = tokenizer_from_json(tokenizer.to_json())
    with pytest.raises(ValueError, match="saved with the analyzer split"):
        loaded.texts_to_sequences(["A a,"])
    loaded.analyzer = str.split
    assert loaded.texts_to_sequences(["A a,"]) == [[2, 1]]
    with pytest.raises(TypeError, match="not callable"):
        legacy.text.Tokenizer(analyzer="split").fit_on_texts(["a"])


def test_hashed_ids_are_the_same_in_every_process(legacy, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert text.one_hot(CORPUS[2], 5000) == legacy.text.hashing_trick(CORPUS[2], 5000, "md5")
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    assert text.one_hot(CORPUS[2], 5000) == legacy.text.one_hot(CORPUS[2], 5000)
