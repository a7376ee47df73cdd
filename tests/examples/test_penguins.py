from examples import penguins
from tests.support import shared_file


def test_it_learns_from_mixed_columns(capsys):
    figures = penguins.main(shared_file("data", "penguins.csv"))
    assert figures["accuracy"] >= 0.95 > 0.6 > figures["baseline"]
    assert f"{figures['accuracy']:.1%}" in capsys.readouterr().out
