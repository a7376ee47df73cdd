"""What is written for torch does inside a layer what it does in torch."""

import copy
import io
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import kerasish
from kerasish import layers
from tests.support import assert_close, assert_identical

X = np.array([[0.5, -1.0], [2.0, 0.25]], "float32")


class Around(kerasish.Model):
    def __init__(self, module, use=lambda module, x: module(x), **kwargs):
        super().__init__(**kwargs)
        self.module, self.use = module, use

    def call(self, x):
        return self.use(self.module, x)


def module_of(forward, **attributes):
    module = type("Made", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def through_a_view(x):
    y = x * 1
    column = y[:, 0]
    column += 100
    return y


class Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return through_a_view(x)


def scripted():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.script(nn.Linear(2, 2))


def saved_and_loaded(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


CASES = {
    "nested argument": lambda: (
        module_of(lambda _, d: through_a_view(d["x"][0])),
        lambda m, x: m({"x": [x]}),
    ),
    "same argument twice": lambda: (module_of(lambda _, a, b: a * (a is b)), lambda m, x: m(x, x)),
    "cache that it adds to": lambda: (
        module_of(lambda _, cache: cache.append(cache[0] * 2)),
        lambda m, x: (m(cache := [x]), cache[1])[1],
    ),
    "sparse argument": lambda: (
        module_of(lambda _, a, x: torch.sparse.mm(a, x)),
        lambda m, x: m(x.to_sparse(), x),
    ),
    "sparse result": lambda: (module_of(lambda _, x: x.to_sparse()), lambda m, x: m(x).to_dense()),
    "autograd function": lambda: (None, lambda _, x: Function.apply(x)),
    "scripted": lambda: (scripted(), lambda m, x: m(x)),
    "saved": lambda: (None, lambda _, x: saved_and_loaded(x)),
    "compiled function": lambda: (
        None,
        lambda _, x: torch.compile(lambda y: y.sin() + 1, backend="eager", fullgraph=True)(x),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_gives_torchs_result(case):
    module, use = CASES[case]()
    expected = use(module, torch.tensor(X)).detach().numpy()
    model = Around(module, use)
    assert_close(model(X), expected)
    assert_close(model.predict(X, verbose=0), expected)


def test_a_part_that_a_layer_holds_too_gives_its_owner_plain_tensors():
    model = Around(module_of(lambda m, x: through_a_view(m.part(x)), part=nn.Identity()))
    model.part = model.module.part
    assert_close(model(X), X + [100, 0])


@pytest.mark.parametrize("pack", [lambda x: x, lambda x: (x,), lambda x: {"count": x}])
def test_what_a_module_returns_of_its_own_stays_plain(pack):
    def forward(module, x):
        module.count += 1
        return pack(module.count)

    count = torch.zeros(1)
    model = Around(module_of(forward, count=count), lambda m, x: (m(x), x)[1])
    model(X)
    before = count.item()
    model(X)
    assert count.item() == before + 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_made_during_a_call_is_its_own_module(duplicate):
    copies = []
    model = Around(nn.GRU(2, 2), lambda m, x: (copies.append(duplicate(m)), m(x)[0])[1])
    model(X)
    with torch.no_grad():
        for weight in copies[-1].parameters():
            weight.zero_()
    assert_identical(copies[-1](torch.tensor(X))[0].detach(), X * 0)
    assert b"kerasish" not in pickle.dumps(copies[-1])


def test_a_module_in_a_16_bit_layer_gets_exact_ids():
    table = nn.Embedding.from_pretrained(torch.arange(2000.0)[:, None])
    module = module_of(lambda m, x: m.table(x.long()), table=table)

    class Narrow(layers.Layer):
        def build(self, shape):
            self.module, self.scale = module, self.add_weight((), "ones")

        def call(self, x):
            return self.module(x) == 1001

    assert Narrow(dtype="mixed_bfloat16")(np.array([[1001.0]], "float32")).all()


def test_a_tensor_that_a_layer_has_read_is_still_a_user_tensor():
    class Residual(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = kerasish.layers.Dense(2), kerasish.layers.Dense(2)

        def call(self, x):
            hidden = kept = self.first(x)
            hidden += self.second(hidden)
            assert hidden is not kept and kept.numpy().shape == (4, 2)
            outputs.append(hidden)
            return hidden

    model, outputs = Residual(), []
    model.compile("sgd", "mse")
    losses = model.fit(np.ones((4, 2)), np.ones((4, 2)), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert all(y.numpy().shape == (4, 2) for y in outputs)
