"""The core stays small enough to read."""

import importlib
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import kerasish
from kerasish import layers
from kerasish.backend.selection import kernels
from kerasish.base.built_in import MayBeBuiltIn, is_built_in
from tests.support import assert_close

PACKAGE = Path(kerasish.__file__).parent
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}


class Subclassed(kerasish.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, x):
        return self.dense(x)


MODELS = {
    "sequential": lambda: kerasish.Sequential([kerasish.Input((2,)), layers.Dense(1)]),
    "unbuilt": lambda: kerasish.Sequential([layers.Dense(1)]),
    "functional": lambda: kerasish.Model(x := kerasish.Input((2,)), layers.Dense(1)(x)),
    "subclassed": Subclassed,
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_few_frames_lie_between_fit_and_a_matmul(make, monkeypatch):
    model, stacks, linear = make(), [], kernels.linear

    def noting(*arguments):
        frame, files = sys._getframe(), [linear.__code__.co_filename]
        while frame := frame.f_back:
            files.append(frame.f_code.co_filename)
        stacks.append([file for file in files if file.startswith(str(PACKAGE))])
        return linear(*arguments)

    model(np.ones((1, 2))), model.compile("sgd", "mse")
    monkeypatch.setattr(kernels, "linear", noting)
    model.fit(np.ones((4, 2)), np.ones(4), batch_size=2, verbose=0)
    assert len(stacks) == 2 and all(len(s) <= 16 and len(set(s)) <= 10 for s in stacks)


def test_there_are_few_context_variables():
    pattern = re.compile(r"= (?:contextvars\.)?ContextVar\(|threading\.local\b")
    assert sum(len(pattern.findall(source)) for source in SOURCES.values()) <= 13


def test_each_of_the_librarys_classes_says_that_it_is_built_in():
    for module in pkgutil.walk_packages(kerasish.__path__, "kerasish."):
        if "__main__" not in module.name:
            importlib.import_module(module.name)
    found = [MayBeBuiltIn]
    for cls in found:
        found += set(cls.__subclasses__()) - set(found)
    ours = [cls for cls in found[1:] if re.match(r"kerasish\.(?!demo|mine)", cls.__module__)]
    # These wrap users' objects, and have to be treated as users' code is.
    others = {cls.__name__ for cls in ours if not is_built_in(cls)}
    assert len(ours) > 300 and others == {"Distiller", "Foreign", "_Gradients"}


@pytest.mark.parametrize("module", ["kerasish.mine", "kerasish_extras", "__main__"])
def test_a_modules_name_changes_nothing(module):
    def call(self, x):
        y = x
        y += 1
        return y - x

    step = {"train_step": lambda self, data: {"own": self(data[0])[0, 0]}}
    model = type("Mine", (kerasish.Model,), {"__module__": module, "call": call} | step)()
    model.compile("sgd", "mse")
    assert_close(model.fit(np.ones((1, 1)), np.ones(1), verbose=0).history["own"], [1.0])
