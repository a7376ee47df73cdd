import sys

import numpy as np
import pytest

from kerasish.callbacks import History

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture
def history():
    history = History()
    for epoch in range(4, 8):
        logs = {"loss": 1 / epoch, "$x^$": 1.0, "f1": np.array([0.1, 0.2]), "note": "text"}
        history.on_epoch_end(epoch, logs | ({"val_loss": 2 / epoch} if epoch % 2 else {}))
    yield history
    pyplot.close("all")


def lines(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


def test_each_value_is_drawn_at_its_epoch(history, tmp_path):
    figure = history.plot()
    assert [axes.get_title() for axes in figure.axes] == ["loss", "$x^$", "f1"]
    assert lines(figure.axes[0]) == {
        "training": [[n + 1, 1 / n] for n in range(4, 8)],
        "validation": [[6, 2 / 5], [8, 2 / 7]],
    }
    assert lines(figure.axes[2])["training 1"][0] == [5, 0.2]
    figure.savefig(tmp_path / "curves.png")  # It would fail on a name taken for a formula.


def test_chosen_names_and_a_joined_history(history):
    history.history["loss"] += [0.0]
    (axes,) = history.plot("loss").axes
    assert [epoch for epoch, _ in lines(axes)["training"]] == [1, 2, 3, 4, 5]


def test_errors(history, monkeypatch):
    with pytest.raises(ValueError, match="'los' was not logged. Did you mean 'loss'"):
        history.plot(["los"])
    with pytest.raises(ValueError, match="nothing to draw"):
        History().plot()
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"kerasish\[plot\]"):
        history.plot()
