import os
import runpy
import sys

import pytest

from tests.support import ROOT, shared_file

DATA = {"text": "sms_spam.tsv", "images": "mnist_5k.csv.gz", "lora": "sms_spam.tsv"}


@pytest.mark.parametrize("name", DATA)
def test_it_is_short(name):
    assert len((ROOT / f"examples/pretrained_{name}.py").read_text().splitlines()) < 25


@pytest.mark.skipif(not os.environ.get("KERASISH_LONG_TESTS"), reason="it downloads a model")
@pytest.mark.parametrize("name", DATA)
def test_it_learns(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example", str(shared_file("data", DATA[name]))])
    logs = runpy.run_path(ROOT / f"examples/pretrained_{name}.py")["history"].history
    if name == "lora":
        assert logs["val_loss"][1] < logs["val_loss"][0]
    else:
        assert logs["val_sparse_categorical_accuracy"][-1] > {"text": 0.93, "images": 0.6}[name]
