"""Editors and type checkers see the names and the signatures that exist at run time."""

import functools
import inspect
import json
import operator
import os
import re
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest

import kerasish
from kerasish import layers, optimizers
from kerasish.base.checks import keywords_of
from kerasish.base.configurable import _all_keywords
from tests.tensorflow import stub

ROOT = Path(kerasish.__file__).parent.parent
SCRIPT = Path(__file__).with_name("typed_script.py")
IS_LONG = os.environ.get("KERASISH_LONG_TESTS") == "1"
long = pytest.mark.skipif(not IS_LONG, reason="needs KERASISH_LONG_TESTS=1")
NAMESPACES = (
    "", *kerasish._NAMESPACES, "ops.image", "ops.linalg",
    "optimizers.schedules", "preprocessing.image", "preprocessing.sequence", "preprocessing.text",
    "tensorflow.data", "tensorflow.image", "tensorflow.io.gfile", "tensorflow.keras",
    "tensorflow.math", "tensorflow.nn", "tensorflow.train",
)  # fmt: skip
METHODS = {
    "Model()": kerasish.Model, "layers.Dense(1)": layers.Dense, "optimizers.SGD()": optimizers.SGD,
    "metrics.Mean()": kerasish.metrics.Mean, "data.Dataset.range(1)": kerasish.data.Dataset,
}  # fmt: skip
_AT_ONCE = 100  # Lines. Jedi gives up on a script that asks much more of one decorator.
EXCUSED = {
    "serialize", "deserialize",  # Their first argument gets another name in each namespace.
    "call", "compute_mask",  # Typed loosely, so that a subclass may take what it likes.
    "make_predict_function", "make_test_function", "make_train_function",
    "SKLearnClassifier", "SKLearnRegressor", "SKLearnTransformer",  # Jedi misorders their bases.
}  # fmt: skip


@functools.cache
def _project():
    jedi = pytest.importorskip("jedi")
    return jedi, {"project": jedi.Project(ROOT), "environment": jedi.InterpreterEnvironment()}


def typing_in(text):
    jedi, settings = _project()
    return jedi.Script(f"import kerasish\n{text}", **settings)


def public(namespace):
    module = operator.attrgetter(namespace)(kerasish) if namespace else kerasish
    if namespace.startswith("tensorflow") and not namespace.endswith("keras"):
        return stub.offered(module)
    names = vars(module).get("__all__") or [name for name in dir(module) if name[0] != "_"]
    return {name: getattr(module, name) for name in names}


def leading_arguments(x):
    """None unless it is a function or a class of ours that can be used."""
    function = x.__init__ if isinstance(x, type) else x
    is_ours = inspect.isfunction(function) and function.__module__.startswith("kerasish")
    if not is_ours or (x.__doc__ or "").startswith("Not offered"):
        return None
    given = inspect.signature(function).parameters.values()
    return [p.name for p in given if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"]


def shown_wrongly(prefix, members):
    """The names for which an editor shows other arguments. The usual run tries every tenth."""
    wanted = {name: leading_arguments(members[name]) for name in sorted(members.keys() - EXCUSED)}
    names = [name for name in wanted if wanted[name] is not None][:: 1 if IS_LONG else 10]
    lines = [f"kerasish.{prefix}{name}()" for name in names]
    wrong = []
    for i, (name, line) in enumerate(zip(names, lines, strict=True)):
        if i % _AT_ONCE == 0:
            script = typing_in("\n".join(lines[i : i + _AT_ONCE]))
        shown = [
            [p.name for p in signature.params if p.name != "self"][: len(wanted[name])]
            for signature in script.get_signatures(i % _AT_ONCE + 2, len(line) - 1)
        ]
        wrong += [name] * (wanted[name] not in shown)
    return wrong


def completions(prefix):
    return {completion.name for completion in typing_in(f"kerasish.{prefix}").complete()}


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_jedi_completes_every_name_and_shows_its_arguments(namespace):
    members, prefix = public(namespace), f"{namespace}." * bool(namespace)
    assert members.keys() - completions(prefix) == set()
    assert not shown_wrongly(prefix, members)


@pytest.mark.parametrize("instance", METHODS)
def test_jedi_shows_the_arguments_of_methods(instance):
    methods = inspect.getmembers(METHODS[instance], inspect.isfunction)
    completed = completions(f"{instance}.")
    missing = {name for name, _ in methods if name[0] != "_"} - completed
    assert missing <= {"get_weights", "minimize", "reset_states"}  # Keras 2's.
    offered = {name: f for name, f in methods if name[0] != "_" and name in completed}
    assert not shown_wrongly(f"{instance}.", offered)


def test_jedi_shows_the_arguments_that_a_layer_hands_on():
    (signature,) = typing_in("kerasish.layers.Dense(").get_signatures()
    assert {"units", "name", "dtype", "trainable"} <= {p.name for p in signature.params}
    assert "validation_split=" in completions("Sequential().fit(val")


@pytest.mark.parametrize(
    "namespace", ["", "callbacks", "data", "layers", "optimizers", "saving", "utils"]
)
def test_every_name_imported_for_editors_exists(namespace):
    module = getattr(kerasish, namespace) if namespace else kerasish
    block = re.search(r"TYPE_CHECKING:\n((?:    .*\n)+)", inspect.getsource(module))[1]
    exec(inspect.cleandoc("\n" + block), imported := {})
    names = [name for name in imported if name[0] != "_"]
    assert names and [n for n in names if getattr(module, n, None) is not imported[n]] == []


def test_the_stub_of_tensorflow_is_current():
    assert stub.stub() == stub.PATH.read_text(), "Run python -m tests.tensorflow.stub"


def test_typed_options_hold_every_keyword_that_is_handed_on():
    typed = 0
    for cls in [*public("layers").values(), *public("optimizers").values(), kerasish.Sequential]:
        annotations = getattr(getattr(cls, "__init__", None), "__annotations__", {}).values()
        for options in (x for x in annotations if typing.get_origin(x) is typing.Unpack):
            owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
            known = {*keywords_of(cls.__init__)[0], *typing.get_args(options)[0].__annotations__}
            handed_on = _all_keywords(owner) | getattr(cls, "_cell_options", set())
            assert handed_on - known <= {"cell", "inputs", "modes", "outputs"}, cls
            typed += 1
    assert typed > 120


def wrong_lines():
    lines = SCRIPT.read_text().splitlines()
    return {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}


@long
def test_mypy_flags_the_wrong_lines_only():
    pytest.importorskip("mypy")
    command = sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-implicit-reexport"
    output = subprocess.run([*command, SCRIPT], cwd=ROOT, capture_output=True, text=True).stdout
    assert set(map(int, re.findall(r"script.py:(\d+): error", output))) == wrong_lines(), output


@pytest.mark.skipif(not shutil.which("pyright"), reason="needs pyright")
def test_pyright_flags_the_wrong_lines_only(tmp_path):
    command = "pyright", "--outputjson", "--pythonpath", sys.executable
    environment = os.environ | {"PYTHONPATH": str(ROOT)}  # As a library, whose exports count.
    shutil.copy(SCRIPT, tmp_path)
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True).stdout
    found = json.loads(output)["generalDiagnostics"]
    flagged = {x["range"]["start"]["line"] + 1: x["message"] for x in found}
    assert flagged.keys() == wrong_lines(), {
        n: flagged.get(n) for n in flagged.keys() ^ wrong_lines()
    }
