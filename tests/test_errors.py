"""An error shows the user's frames, the layer and the shapes, and little else."""

import dataclasses
import os
import pdb
import pickle
import subprocess
import sys
import traceback

import pytest

import kerasish
from kerasish import config, layers, ops
from kerasish.base import tracebacks
from kerasish.layers import precision
from tests.mistakes import MISTAKES, Computing, X, Y

LIBRARY = os.path.dirname(kerasish.__file__) + os.sep
HINT = "KERASISH_FULL_TRACEBACKS"


@pytest.fixture(autouse=True)
def _filtering(monkeypatch):
    monkeypatch.setattr(tracebacks, "_is_filtering", True)


def raised(function, kind=Exception):
    """The error, with the traceback that it would have if `function` were a script."""
    with pytest.raises(kind) as caught:
        function()
    return caught.value.with_traceback(caught.value.__traceback__.tb_next)


def printed(error):
    return "".join(traceback.format_exception(error))


def library_frames(error):
    frames = traceback.extract_tb(error.__traceback__)
    return [frame.name for frame in frames if frame.filename.startswith(LIBRARY)]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_in_a_few_lines(name):
    function, kind, words = MISTAKES[name]
    report = printed(error := raised(function, kind))
    assert report.count("\n") <= 15, report
    assert [word for word in (*words, name) if word not in report] == [], report
    assert not library_frames(error) and report.count("Traceback") == 1, report


def test_ipython_prints_as_little(capsys):
    tools = pytest.importorskip("IPython.core.ultratb")
    for name in "fit_on_other_features", "symbolic_op_on_other_widths", "own_build_fails":
        error = raised(MISTAKES[name][0])
        tools.FormattedTB(mode="Context")(type(error), error, error.__traceback__)
        report = capsys.readouterr().out
        assert len(report.strip().splitlines()) <= 20 and "(None, 4)" in report, report


def test_one_switch_shows_everything():
    config.disable_traceback_filtering()
    error = raised(MISTAKES["symbolic_op_on_other_widths"][0])
    assert "dispatch" in library_frames(error) and isinstance(error.__cause__, RuntimeError)
    config.enable_traceback_filtering()
    error = raised(MISTAKES["symbolic_op_on_other_widths"][0])
    assert error.__cause__ is None and isinstance(error.__context__, RuntimeError)


@pytest.mark.parametrize("value, is_filtering", [("", True), ("0", True), ("1", False)])
def test_the_environment_sets_the_switch(value, is_filtering):
    code = "from kerasish.base import tracebacks as t; print(t.is_traceback_filtering_enabled())"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {HINT: value})
    assert output.strip().decode() == str(is_filtering)


def test_a_fault_of_the_library_keeps_its_last_frames(monkeypatch):
    model = Computing(lambda self, x: layers.Dense(1)(x))
    monkeypatch.setattr(precision, "cast_input", None)
    error = raised(lambda: model.fit(X, Y, verbose=0), TypeError)
    assert library_frames(error)[-1] == "_cast" and len(library_frames(error)) == 3
    assert error.__notes__.count(tracebacks._HINT) == 1 and HINT in printed(error)


def test_a_debugger_opens_in_the_user_s_frame():
    def divide(self, x):
        rows = len(x)
        return x * (1 / (rows - rows))

    error = raised(lambda: Computing(divide).fit(X, Y, verbose=0), ZeroDivisionError)
    debugger = pdb.Pdb(readrc=False)
    debugger.reset()
    debugger.setup(None, error.__traceback__)
    assert debugger.curframe.f_locals["rows"] == 8
    assert [frame.f_code.co_name for frame, _ in debugger.stack] == ["<lambda>", "call", "divide"]
    assert HINT not in printed(error)
    assert pickle.loads(pickle.dumps(error)).__notes__ == error.__notes__


def test_the_user_s_own_chain_stays():
    def explain(self, x):
        try:
            return ops.reshape(x, (3, 3))
        except ValueError as error:
            raise KeyError("mine") from error

    error = raised(lambda: Computing(explain)(X), KeyError)
    assert isinstance(error.__cause__, ValueError) and LIBRARY not in printed(error)


def test_an_error_that_cannot_be_changed_comes_through():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def fail(x):
        raise Frozen(3)

    with pytest.raises(Frozen) as caught:
        layers.Lambda(fail)(X)
    assert "call_layer" not in library_frames(caught.value)


def test_an_interrupt_shows_where_the_library_was():
    def interrupt(x):
        raise KeyboardInterrupt

    error = raised(lambda: layers.Lambda(interrupt)(X), KeyboardInterrupt)
    assert "call_layer" in library_frames(error)
