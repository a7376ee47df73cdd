"""Runs one notebook in a real kernel."""

import os
import textwrap
from html.parser import HTMLParser

import pytest

from kerasish import Sequential, layers
from kerasish.callbacks import notebook_views
from tests.support import ROOT

NAME = '<img src=x onerror="alert(1)">&$a$'
CELLS = {
    "model": f"""
        import numpy as np, kerasish
        from kerasish import layers
        from kerasish.callbacks import notebook_views, progress

        progress._REDRAW_SECONDS = notebook_views._CURVE_SECONDS = 0
        kerasish.utils.set_random_seed(0)
        name, x = {NAME!r}, np.random.normal(size=(128, 4))
        inputs = kerasish.Input((4,))
        hidden = layers.Dense(8, "relu", name=name)(inputs)
        model = kerasish.Model(inputs, layers.Dense(1)(hidden), name=name)
        model.compile("sgd", "mse", metrics=[kerasish.metrics.MeanAbsoluteError(name=name)])
        model
    """,
    "summary": "model.summary(show_trainable=True)",
    "text": "model.summary(line_length=100)",
    "fit": "_ = model.fit(x, x.sum(1), epochs=6, validation_split=0.25)",
    "evaluate": "_ = model.evaluate(x, x.sum(1))",
    "lines": "_ = model.fit(x, x.sum(1), epochs=2, verbose=2)",
    "redirected": """
        import contextlib, io
        with contextlib.redirect_stdout(io.StringIO()) as text:
            model.summary()
            model.fit(x, x.sum(1))
        assert "Total params" in text.getvalue() and "Epoch 1/1 - 4/4" in text.getvalue()
    """,
    "stopped": """
        progress._REDRAW_SECONDS = notebook_views._CURVE_SECONDS = 1e9
        stop = kerasish.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch - 3))
        with contextlib.suppress(ZeroDivisionError):
            model.fit(x, x.sum(1), epochs=9, callbacks=[kerasish.callbacks.ProgbarLogger(), stop])
    """,
    "profile": """
        with kerasish.debugging.Profile() as profile:
            model.fit(x, x.sum(1), verbose=0)
        profile
    """,
}


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


def run_notebook():
    """Each cell's final outputs, and the updates that were sent on the way."""
    nbclient, updates = pytest.importorskip("nbclient"), []
    pytest.importorskip("ipykernel")
    from nbformat import v4

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *arguments)

    book = v4.new_notebook(cells=[v4.new_code_cell(textwrap.dedent(x)) for x in CELLS.values()])
    Client(book, kernel_name="python3", timeout=300).execute(
        env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    return {name: cell.outputs for name, cell in zip(CELLS, book.cells, strict=True)}, updates


def test_in_a_kernel(tmp_path, monkeypatch):
    for name in "IPYTHONDIR", "JUPYTER_DATA_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    outputs, updates = run_notebook()
    pages = {
        cell: [Page(x.data["text/html"]) for x in found if x.output_type != "stream"]
        for cell, found in outputs.items()
    }
    assert not any({"img", "script"} & set(page.tags) for cell in pages.values() for page in cell)
    for cell, columns in ("model", 4), ("summary", 5):
        (page,) = pages[cell]
        assert (page.tags.count("th"), page.tags.count("td")) == (columns, 3 * columns)
        assert {f'Model: "{NAME}"', f"{NAME} (Dense)", "(None, 8)", "40"} <= set(page.texts)
    assert "Total params: 49" in outputs["summary"][0].data["text/plain"]
    for cell in "text", "lines":
        assert {x.output_type for x in outputs[cell]} == {"stream"}

    assert len(outputs["fit"]) == 2
    bar, curves = pages["fit"]
    assert "progress" in bar.tags and bar.texts[0].startswith("Epoch 6/6 - 3/3")
    assert [curves.tags.count(tag) for tag in ("svg", "polyline", "circle")] == [2, 4, 24]
    assert NAME in curves.texts and outputs["fit"][1].data["text/plain"].count("val_loss") == 6
    assert any(update.startswith("Epoch 2/6 - 1/3") for update in updates)
    assert any(update.count("val_loss") == 3 for update in updates)

    assert len(outputs["evaluate"]) == 1 and "Evaluate - 4/4" in pages["evaluate"][0].texts[0]
    assert not outputs["redirected"]
    assert pages["stopped"][1].tags.count("circle") == 6  # Two curves of three epochs.
    assert "Waiting for data" in pages["profile"][0].texts


def test_a_model_that_is_not_built_says_so():
    model = Sequential([layers.Dense(1)])
    texts = Page(model._repr_html_()).texts
    assert {"?", "0 (unbuilt)", "Total params: 0 (0.00 B) so far"} <= set(texts)
    assert "not built yet" in texts[-1] and not model.built


def test_a_long_curve_is_thinned_but_keeps_its_spikes():
    points = [(i, 9.0 if i == 4321 else 1 / (i + 1)) for i in range(10_000)]
    kept = notebook_views._thinned(points)
    assert len(kept) <= 402 and {points[0], points[4321], points[-1]} <= set(kept)
