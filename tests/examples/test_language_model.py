import numpy as np

import kerasish
from examples import language_model


def test_it_learns_a_text_and_its_cache_changes_no_sample(capsys):
    kerasish.utils.set_random_seed(0)
    sentence = "the quick brown fox jumps over the lazy dog. "
    model = language_model.train(sentence * 100, epochs=6)
    text = model.sample("the quick", 70, temperature=0)
    assert text == (sentence * 2)[:79]
    ids = np.array([list(text.encode())])
    assert (model.predict(ids, verbose=0).argmax(-1)[0, 8:-1] == ids[0, 9:]).all()
    assert model.sample("the ", 20, temperature=50) != text[:24]
