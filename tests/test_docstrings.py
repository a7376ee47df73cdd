"""Public names have docstrings, which are true to the signatures, and whose examples run.

`-k layers.core` runs one module's examples. `python -m docs.inventory` lists what is missing.
"""

import ast
import builtins
import copy
import doctest
import importlib
import inspect
import pydoc
import re

import numpy as np
import pytest

import kerasish
from docs import inventory
from kerasish import layers
from kerasish.base import (
    docstrings,
    dtypes,
    fast_paths,
    naming,
    policies,
    printing,
    registry,
    settings,
    tracebacks,
)
from kerasish.base.configurable import Configurable
from tests.support import ROOT, run_python, using_backend

GOALS = {
    "names with a docstring": 0.99,
    "core methods with a docstring": 0.99,
    "classes that explain every argument": 0.95,
    "classes with an example": 0.5,
}
SOURCES = {
    ".".join(path.relative_to(ROOT / "kerasish").with_suffix("").parts): path
    for path in sorted((ROOT / "kerasish").rglob("*.py"))
}


def examples():
    """Read from the source, so that those of factories, tables and private classes run too."""
    for module, path in SOURCES.items():
        if ">>>" not in (source := path.read_text()):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        definitions = (x for x in nodes if isinstance(x, ast.ClassDef | ast.FunctionDef))
        owners = {getattr(x.body[0], "value", None): x.name for x in definitions}
        for node in nodes:
            if isinstance(node, ast.Constant) and ">>> " in str(node.value):
                name = f"{module}.{owners.get(node, node.lineno)}"
                yield pytest.param(node.value, module, node.lineno, id=name)


@pytest.fixture
def own_settings(monkeypatch):
    """Whatever an example sets or registers is put back."""
    for module in dtypes, fast_paths, policies, printing, settings, tracebacks:
        for name, value in list(vars(module).items()):
            if isinstance(value, bool | float | str | policies.DTypePolicy | None):
                monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(registry, "_is_safe_by_default", registry._is_safe_by_default)
    tables = [(table, copy.copy(table)) for table in (registry._registered, settings._limits)]
    naming.reset_generated_names()
    with using_backend("torch"), np.printoptions(precision=4, suppress=True):
        yield
    for table, before in tables:
        table.clear()
        table.update(before)


@pytest.mark.parametrize("text, module, line", list(examples()))
def test_example(text, module, line, own_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example", "np": np, "kerasish": kerasish}
    names |= {name: getattr(kerasish, name) for name in kerasish.__all__}
    home = importlib.import_module(f"kerasish.{module}".removesuffix(".__init__"))
    own = {k: x for k, x in vars(home).items() if getattr(x, "__module__", "") == home.__name__}
    names |= {name: x for name, x in own.items() if name[0] != "_" and name not in dir(builtins)}
    test = doctest.DocTestParser().get_doctest(text, names, module, str(SOURCES[module]), line - 1)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert test.examples and not any(x.options.get(doctest.SKIP) for x in test.examples)
    report = []
    if doctest.DocTestRunner(optionflags=flags, verbose=False).run(test, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


def test_enough_is_documented():
    shares = {name: met / of for name, (met, of) in inventory.shares().items()}
    assert {name: share for name, share in shares.items() if share < GOALS[name]} == {}


def strangers(entry):
    """What the docstring, as it is written, explains and the signature lacks."""
    written = vars(entry.value).get("__doc__") if entry.is_class else entry.docstring
    texts = docstrings.explained(written if isinstance(written, str) else "")
    takes_any = any(p.kind is p.VAR_KEYWORD for p in entry.arguments.values())
    if takes_any and not entry.is_class:
        return set()
    return {name for name in texts if texts[name] != docstrings.NOT_TAKEN} - set(entry.arguments)


def test_no_docstring_explains_an_argument_that_does_not_exist():
    classes = [entry for entry in inventory.entries() if entry.is_class]
    every = [*inventory.entries(), *(x for entry in classes for x in inventory.members(entry))]
    found = {entry.path: strangers(entry) for entry in every}
    # A private base class may explain what only its subclasses take.
    public = {entry.value for entry in classes}
    for base in {base for cls in public for base in cls.__mro__} - public:
        if base.__module__.startswith("kerasish"):
            taken = [docstrings.arguments(cls) for cls in public if base in cls.__mro__]
            if inspect.isfunction(base.__init__):
                taken.append(inspect.signature(base.__init__).parameters)
            found[base.__name__] = strangers(inventory.Entry("", base)).difference(*taken)
    assert {path: names for path, names in found.items() if names} == {}


def test_each_line_under_args_belongs_to_an_entry():
    """Or else completing the docstring would drop it."""
    for entry in inventory.entries():
        written = vars(entry.value).get("__doc__") if entry.is_class else None
        if isinstance(written, str) and "Args:" in written:
            section = inspect.cleandoc(written).partition("Args:\n")[2].partition("\n\n")[0]
            assert section and not re.sub(docstrings._ENTRY, "", section).strip(), entry.path


def test_shared_arguments_show_wherever_a_docstring_is_read():
    dense = layers.Dense
    assert "kernel_initializer" not in vars(dense)["__doc__"]
    shown = pydoc.render_doc(dense, renderer=pydoc.plaintext)
    for text in dense.__doc__, dense(1).__doc__, inspect.getdoc(dense), shown:
        own = text.partition(">>>")[0]
        assert all(f" {name}: " in own for name in ("units", "kernel_initializer", "dtype"))
    assert {"momentum", "clipnorm"} <= set(docstrings.explained(kerasish.optimizers.SGD.__doc__))


def test_how_a_docstring_is_completed():
    class Parent(Configurable, built_in=True):
        """A parent.

        Args:
            size: The parent's
                size.
            fixed: Its own.
            *rest: More.
        """

        def __init__(self, needed, size=1, fixed=2, seed=None, *rest): ...

    class Child(Parent, built_in=True):
        """A child.

        Args:
            fixed: Not taken.
            wrong: No such thing.
        """

        def __init__(self, gate_constraint, **kwargs): ...

    class Short(Parent, built_in=True):
        """Short.

        For example:

        >>> 1
        """

        def __init__(self, size): ...

    class Keeper(Parent, built_in=True):
        """A keeper.

        Args:
            **kwargs: For itself.
        """

        def __init__(self, **kwargs): ...

    class Users(Parent):
        """Left alone."""

    assert list(docstrings.explained(Child.__doc__)) == ["gate_constraint", "size", "seed"]
    assert "the gate weights" in Child.__doc__ and "*rest: More." in Parent.__doc__
    assert strangers(inventory.Entry("", Child)) == {"wrong"}
    expected = "Short.\n\nArgs:\n    size: The parent's size.\n\nFor example:\n\n>>> 1"
    assert inspect.getdoc(Short) == expected
    assert Users.__doc__ == "Left alone."
    assert list(docstrings.arguments(Keeper)) == ["kwargs"]


def test_it_works_without_docstrings():
    code = "from kerasish.regularizers import L2; print(L2.__doc__, L2(0.5).l2)"
    done = run_python(code, PYTHONOPTIMIZE="2", PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout == "None 0.5\n"
