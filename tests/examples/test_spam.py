from examples import spam
from tests.support import shared_file


def test_it_learns_from_raw_strings(capsys):
    figures = spam.main(shared_file("data", "sms_spam.tsv"))
    assert figures["accuracy"] >= 0.97 > 0.9 > figures["baseline"]
    assert f"{figures['accuracy']:.1%}" in capsys.readouterr().out
