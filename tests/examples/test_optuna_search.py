import pytest


def test_the_search_prunes_and_finds_a_good_model(capsys):
    pytest.importorskip("optuna")
    pytest.importorskip("sklearn")
    from examples import optuna_search

    figures = optuna_search.main(trials=10)
    assert figures["accuracy"] >= 0.94
    assert figures["pruned"] >= 1 and figures["epochs"] < 10 * optuna_search.EPOCHS
    assert f"{figures['accuracy']:.1%}" in capsys.readouterr().out
