"""What a function reads from outside is bound when it is handed over, or a change is refused."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import kerasish
from kerasish import layers
from kerasish.data import Dataset

PRELUDE = """
import functools
def helper(x): return x * k
def nested(x, depth=2): return nested(x, depth - 1) if depth else [helper(x) for _ in "a"][0]
@passing_on
def decorated(x): return x * k
def counted(x):
    global calls
    calls += 1
    return x
class Scale:
    def apply(self, x): return x * k
    def __call__(self, x): return x * k
    def own(self, x): return self.inner(x)
    def inner(self, x): return x * self.k
    @property
    def factor(self): return self.k
class Slotted:
    __slots__ = ("k",)
class Scaling(layers.Layer):
    def call(self, x): return x * k
scale, slotted, config, calls, key, helpers = Scale(), Slotted(), {}, 0, "k", [helper]
"""


def passing_on(function):
    return lambda *arguments: function(*arguments)


def in_a_loop(stage, in_function=False):
    script = {"Dataset": Dataset, "passing_on": passing_on, "layers": layers, "np": np}
    lines = PRELUDE.splitlines() + [
        "ds = Dataset.range(1, 3)",
        "for k in 2, 3:",
        "    scale.k = slotted.k = config['k'] = k",
        f"    ds = ds.{stage}",
        "k = 100",
    ]
    if in_function:
        body = [f"    {line}".replace("global", "nonlocal") for line in lines]
        lines = ["def main():", *body, "    return ds", "ds = main()"]
    exec("\n".join(lines), script)
    return script


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    "stage",
    [
        "map(lambda x: x * k, 2)",
        "map(helper)",
        "map(lambda x: nested(x))",
        "map(decorated)",
        "map(lambda x: decorated(x))",
        "map(lambda x, f=helper: f(x))",
        "map(lambda x: counted(x) * k)",
        "map(functools.partial(lambda f, x: f(x), helper))",
        "map(scale.apply)",
        "flat_map(lambda x: Dataset.from_tensors(x).map(lambda y: y * k))",
        "map(helper).filter(lambda x: x % k == 0)",
    ],
)
def test_each_stage_keeps_its_value(stage, in_function):
    assert list(in_a_loop(stage, in_function)["ds"]) == [6, 12]


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    "stage",
    [
        "map(scale)",
        "map(scale.own)",
        "map(lambda x: x * slotted.k)",
        "map(lambda x: helpers[0](x))",
        "map(np.vectorize(helper))",
        "map(layers.Lambda(helper))",
        "map(Scaling())",
        "map(lambda x: x * config[key])",
        "map(lambda x: scale.apply(x))",
        "map(lambda x: x * scale.factor)",
        "map(lambda x: x * config['k'])",
        "map(lambda x: x * config.get('k'))",
        "concatenate(Dataset.from_generator(lambda: range(k)))",
    ],
)
def test_a_change_that_cannot_be_undone_is_refused(stage, in_function):
    with pytest.raises(ValueError, match="reads '(k|config)', which has changed"):
        list(in_a_loop(stage, in_function)["ds"])


@pytest.mark.parametrize("kind", [list, np.array])
def test_contents_that_change_before_the_first_call_are_refused(kind):
    factor, ds = kind([1]), Dataset.range(1, 3)
    for factor[0] in 2, 3:
        ds = ds.map(lambda x: x * factor[0])
    with pytest.raises(ValueError, match="reads 'factor', which has changed"):
        list(ds)


def test_a_function_s_own_state_goes_on():
    script = in_a_loop("map(counted)")
    assert list(script["ds"]) == [1, 2] and script["calls"] == 4
    seen, counts, state, weight = [], {"n": 0}, SimpleNamespace(n=0), kerasish.Variable(1.0)

    @functools.cache
    def doubled(x):
        return 2 * x

    def note(x):
        seen.append(int(x))
        counts["n"] += 1
        state.n += 1
        return doubled(int(x)) * weight.numpy() + counts["n"] - state.n

    ds = Dataset.range(3).map(note)
    assert list(ds) == [0, 2, 4]
    weight.assign(2)
    assert list(ds) == [0, 4, 8] and (len(seen), counts["n"], state.n) == (6, 6, 6)


def test_a_generator_that_has_begun_sees_changes():
    count = 1
    ds = Dataset.from_generator(lambda: range(count))
    assert list(ds) == [0]
    count = 2
    assert list(ds) == [0, 1]


def test_a_library_s_function_may_be_handed_over(tmp_path):
    Image.new("L", (1, 1), 7).save(tmp_path / "a.png")
    ds = Dataset.list_files(tmp_path / "*").map(Image.open).map(np.array).map(np.mean)
    assert list(ds.map(kerasish.ops.square)) == [49]


@pytest.mark.parametrize("size", [2, 3000])
@pytest.mark.parametrize("make", [list, np.array, lambda items: np.repeat(items, 2)[::2]])
def test_a_changed_item_is_refused_whatever_the_containers_size(make, size):
    factors = make([2] * size)
    unchanged, changed = (Dataset.range(1, 2).map(lambda n: n * factors[-1]) for _ in "ab")
    assert list(unchanged) == [2]
    factors[-1] = 3
    with pytest.raises(ValueError, match="reads 'factors', which has changed"):
        list(changed)
