"""A run that is cut and resumed ends with the bits of one that never had a backup."""

import collections
import dataclasses
import enum
import itertools
import json
import random
import string
import threading
import types
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler

import kerasish
from kerasish import callbacks, layers, losses, ops
from kerasish.callbacks import BackupAndRestore, LambdaCallback
from kerasish.training.own_state.codec import Decoder, Encoder, UnfitError
from tests.callbacks.runs import X, Y
from tests.callbacks.test_backup_and_restore import PowerCutError, assert_same, cut_at, restart

GLOBAL = {}
GENERATORS = {
    "numpy": (lambda: np.random.default_rng(1), lambda g: g.random()),
    "legacy": (lambda: np.random.RandomState(1), lambda g: g.rand()),
    "python": (lambda: random.Random(1), lambda g: g.random()),
    "torch": (
        lambda: torch.Generator().manual_seed(1),
        lambda g: float(torch.rand(1, generator=g)),
    ),
}


class Noise:
    """A helper of the user's, with a lock as well as its state."""

    __slots__ = "calls", "generator", "kind", "lock"

    def __init__(self, kind="numpy"):
        self.kind, self.generator, self.calls = kind, GENERATORS[kind][0](), 0
        self.lock = threading.Lock()

    def __call__(self):
        self.calls += 1
        return GENERATORS[self.kind][1](self.generator) + 1 / self.calls


class Batches(kerasish.utils.PyDataset):
    def __init__(self, kind="numpy", **settings):
        super().__init__(**settings)
        self.noise = Noise(kind)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return X[index::4] + self.noise(), Y[index::4]


class Shuffling(Batches):
    def __init__(self):
        super().__init__()
        self.x, self.order = X.copy(), np.arange(44)
        self.table = pd.DataFrame({"shift": np.arange(4.0), "name": list("abcd")})
        self.pairs = [(str(i), i / 300) for i in range(300)]

    def on_epoch_begin(self):
        self.noise.generator.shuffle(self.order)

    def on_epoch_end(self):
        self.x *= 0.9
        self.table = self.table.sample(frac=1, random_state=self.noise.generator)
        random.shuffle(self.pairs)

    def __getitem__(self, index):
        rows, shift = self.order[index::4], self.table["shift"].iloc[index] + self.pairs[index][1]
        return self.x[rows] + self.noise() + shift, Y[rows]


class Samples(Dataset):
    def __init__(self, kind="numpy"):
        self.transforms = [Noise(kind)]

    def __len__(self):
        return 44

    def __getitem__(self, index):
        return X[index] + np.float32(self.transforms[0]()), Y[index]


class Drawing(Sampler):
    def __init__(self):
        self.generator, self.passes = np.random.default_rng(2), 0

    def __iter__(self):
        self.passes += 1
        return iter(np.roll(self.generator.permutation(44), self.passes).tolist())

    def __len__(self):
        return 44


class Stream(IterableDataset):
    def __init__(self):
        self.generator = np.random.default_rng(3)

    def __iter__(self):
        return ((X[i] + self.generator.random(), Y[i]) for i in self.generator.permutation(44))


def endless(generator):
    while True:
        for rows in generator.permutation(44).reshape(4, 11):
            yield X[rows] + np.random.rand(), Y[rows]


def pipeline(draw):
    rows = kerasish.data.Dataset.from_tensor_slices((X, Y))
    return rows.map(lambda x, y: (x + draw(), y)).shuffle(9).batch(11)


def loader(**settings):
    return DataLoader(Samples(), 11, **settings)


SOURCES = {
    "PyDataset": Batches,
    "PyDataset, python": lambda: Batches("python"),
    "PyDataset with hooks": Shuffling,
    "Dataset, torch": lambda: Samples("torch"),
    "Dataset, legacy": lambda: Samples("legacy"),
    "loader's generator": lambda: loader(shuffle=True, generator=GENERATORS["torch"][0]()),
    "sampler": lambda: loader(sampler=Drawing()),
    "IterableDataset": Stream,
    "generator": lambda: endless(np.random.default_rng(4)),
    "pipeline": lambda: pipeline(Noise()),
    "pipeline, global": lambda: pipeline(np.random.rand),
}


def check(script, folder, cuts=(("on_train_batch_end", 4), ("on_test_batch_end", 5))):
    """`script` gives a model, the arguments of its `fit`, and callbacks."""

    def run(*more):
        restart()
        kerasish.utils.set_random_seed(0)
        model, arguments, own = script()
        model.fit(**arguments, epochs=4, verbose=0, callbacks=[*own, *more])
        return model

    for cut in cuts:
        with pytest.raises(PowerCutError):
            run(BackupAndRestore(folder, 3), cut_at(*cut))
    assert_same(run(BackupAndRestore(folder, 3)), run())


def small(*first, loss="mse", metrics=None):
    model = kerasish.Sequential([*first, layers.Dense(3)])
    model.compile("adam", loss, metrics=metrics)
    return model


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", SOURCES)
def test_a_sources_own_state(name, tmp_path):
    def script():
        arguments = {"x": SOURCES[name](), "validation_data": SOURCES[name](), "batch_size": 11}
        steps = {"steps_per_epoch": 4, "validation_steps": 4} if name == "generator" else {}
        return small(), arguments | steps, []

    check(script, tmp_path)


def test_an_order_that_was_drawn_without_a_seed_is_restored(tmp_path):
    seen = []

    class Unseeded(Shuffling):
        def __init__(self):
            super().__init__()
            self.order = np.random.default_rng().permutation(44)

        def on_epoch_begin(self): ...

        def __getitem__(self, index):
            seen.append(set(self.order[index::4]))
            return super().__getitem__(index)

    listed = BackupAndRestore(tmp_path, 2), cut_at("on_train_batch_end", 3)
    with pytest.raises(PowerCutError):
        small(kerasish.Input((4,))).fit(Unseeded(), shuffle=False, verbose=0, callbacks=[*listed])
    restart()
    small(kerasish.Input((4,))).fit(Unseeded(), shuffle=False, verbose=0, callbacks=[listed[0]])
    assert set.union(*seen[:2], *seen[-2:]) == set(range(44))


class Phase(enum.Enum):
    WARM, HOT = 1, 2


@dataclasses.dataclass
class Record:
    loss: float
    phase: Phase


class Steering(callbacks.Callback):
    made = 0

    def __init__(self):
        self.recent, self.seen, self.noise = collections.deque(maxlen=3), set(), Noise("python")
        self.best, self.phase, self.is_fresh = Record(9.0, Phase.WARM), Phase.WARM, False
        self.counter, self.scales = itertools.count(1), iter(np.linspace(1, 2, 99).tolist())
        self.total, self.options = torch.zeros(2), types.SimpleNamespace(records=[])

    def on_epoch_begin(self, epoch, logs=None):
        self.is_fresh, self.late = True, np.random.default_rng(epoch)

    def on_train_batch_end(self, batch, logs=None):
        type(self).made += 1
        self.recent.append(logs["loss"])
        self.seen.add((batch, Fraction(len(self.seen), 3)))
        self.best.loss, self.phase = min(self.best.loss, logs["loss"]), Phase.HOT
        self.options.records.append(Record(logs["loss"], self.phase))
        self.total += logs["loss"]
        numbers = sum(self.recent), len(self.seen), self.noise(), self.best.loss, self.is_fresh
        numbers += next(self.counter), next(self.scales), float(self.total[0]), self.late.random()
        numbers += self.made, sum(one.loss * one.phase.value for one in self.options.records)
        self.is_fresh, self.model.optimizer.learning_rate = False, sum(numbers) / 1e4


class Wobble(layers.Layer):
    def __init__(self):
        super().__init__()
        self.noise, self.means = Noise("torch"), collections.deque([0.0], 2)

    def call(self, x, training=False):
        if training:
            self.means.append(float(ops.mean(x)) + self.noise())
        return x + sum(self.means)


class Weighted(losses.Loss):
    def __init__(self):
        super().__init__()
        self.weights, self.mode = np.ones(3, "float32"), "plain"
        self.inner = losses.MeanSquaredError()

    def call(self, y_true, y_pred):
        return ops.mean((y_true - y_pred) ** 2 * self.weights, -1) * (
            len(self.mode) + self.inner(y_true, y_pred)
        )


class Listing(kerasish.metrics.Metric):
    def __init__(self):
        super().__init__(name="median")
        self.values = []

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.values.append(float(ops.mean(y_pred).detach()))

    def result(self):
        return np.median(self.values or [0])

    def reset_state(self):
        self.values = []


def after_first_epoch(change):
    return LambdaCallback(on_epoch_end=lambda epoch, logs: None if epoch else change())


def with_callback():
    Steering.made = 0
    return small(), [Steering()]


def with_layer_and_metric():
    return small(Wobble(), metrics=[Listing()]), []


def with_loss_object():
    def change():
        loss.weights *= np.float32([1, 2, 3])
        loss.mode, loss.inner = "steep slope", losses.Huber(0.1)

    return small(loss=(loss := Weighted())), [after_first_epoch(change)]


def with_built_in_settings():
    def change():
        loss.delta, penalty.l2, dropout.rate = 0.1, 0.5, 0.6

    loss, penalty, dropout = losses.Huber(), kerasish.regularizers.L2(0.01), layers.Dropout(0.1)
    model = small(layers.Dense(2, kernel_regularizer=penalty), dropout, loss=loss)
    return model, [after_first_epoch(change)]


def with_closures():
    beta, rates, calls = kerasish.Variable(1.0, trainable=False), [], 0
    GLOBAL.update(power=2)

    def loss(y_true, y_pred):
        return beta * ops.mean(ops.abs(y_true - y_pred) ** GLOBAL["power"], -1)

    def schedule(epoch):
        nonlocal calls
        calls += 1
        rates.append(0.1 / calls)
        return sum(rates)

    def change():
        beta.assign(0.001)
        GLOBAL["power"] = 3

    return small(loss=loss), [callbacks.LearningRateScheduler(schedule), after_first_epoch(change)]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "make",
    [with_callback, with_layer_and_metric, with_loss_object, with_built_in_settings, with_closures],
)
def test_the_own_state_of_callbacks_layers_metrics_and_losses(make, tmp_path):
    def script():
        model, own = make()
        return model, {"x": X, "y": Y, "batch_size": 11}, own

    check(script, tmp_path, [("on_train_batch_end", 7), ("on_train_batch_end", 4)])


class Holding(callbacks.Callback):
    def __init__(self, held):
        self.held = held


@pytest.mark.parametrize(
    ("source", "held", "words"),
    [
        (Batches, lambda: (rate for rate in [1, 2]), "Holding 0.held is a generator"),
        (Batches, lambda: {"a": itertools.cycle([1])}, r"held\['a'\] is a cycle"),
        (Batches, lambda: iter(loader()), "DataLoaderIter object"),
        (lambda: Batches(workers=2), int, "threads draw from Batches.noise.generator"),
        (lambda: loader(num_workers=1, persistent_workers=True), int, "persistent_workers=False"),
    ],
)
def test_what_no_backup_can_hold_is_refused_before_the_first_step(source, held, words, tmp_path):
    model, listed = small(), [BackupAndRestore(tmp_path), Holding(held())]
    with pytest.raises((TypeError, ValueError), match=words):
        model.fit(source(), callbacks=listed, verbose=0)
    assert int(model.optimizer.iterations) == 0


def test_an_iterator_that_appears_later_is_refused_once_the_backup_is_written(tmp_path):
    holding = Holding(None)
    change = after_first_epoch(lambda: setattr(holding, "held", itertools.cycle([1])))
    with pytest.raises(TypeError, match="held is a cycle"):
        small().fit(
            X, Y, epochs=2, verbose=0, callbacks=[BackupAndRestore(tmp_path), holding, change]
        )
    assert (tmp_path / "backup.h5").exists()


def again(value):
    saved = json.dumps(Encoder(lambda _: None, arrays := {})(value))
    return Decoder(str, arrays)(json.loads(saved))


Pair = collections.namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    "value",
    [
        [float("nan"), 2**80, 1j, b"\0", range(1, 9, 2), Path("a/b"), np.float16(0.1), "\ud800"],
        {(1, "a"): Pair(frozenset({1}), collections.Counter("aab")), Phase.HOT: bytearray(b"a")},
        collections.defaultdict(list, a=[Record(1.0, Phase.HOT), types.SimpleNamespace(a=1)]),
        [np.arange(9000.0)[::2], np.array([None, "a"]), np.array(["2020-01"], "datetime64[M]")],
        [torch.ones(2, dtype=torch.bfloat16), np.zeros(1, [("a", "i2")]), np.array(["é"])],
    ],
)
def test_values_come_back_as_they_were(value):
    assert repr(again(value)) == repr(value)


def test_frames_and_what_is_shared_come_back_as_they_were():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", None], "c": pd.Categorical(["u", "v"])}, [7, 3])
    frame["d"], frame["e"] = pd.array([1, None], "Int64"), pd.to_datetime(["2020", "2021"])
    pd.testing.assert_frame_equal(again(frame), frame)
    pd.testing.assert_series_equal(again(frame["c"]), frame["c"])
    (ring := []).append(ring)
    first, second = again((ring, ring))
    assert first is second is first[0]


@pytest.mark.parametrize(
    "saved",
    [
        ["new", 0, ["record", "subprocess.Popen", ["args"], ["ls"]]],
        ["new", 0, ["record", "this.Absent", [], []]],
        ["new", 0, ["container", "defaultdict", "exit", []]],
        ["tuple", [], "os.stat_result"],
    ],
)
def test_a_file_cannot_name_code_to_run(saved):
    with pytest.raises(UnfitError):
        Decoder(str, {})(saved)


class ReadingGlobals(Batches):
    def __getitem__(self, index):
        return X[index::4] + GLOBAL["noise"](), Y[index::4]


class CountingLoss:
    def __call__(self, y_true, y_pred):
        return ops.mean((y_true - y_pred) ** 2, -1) * GLOBAL["scale"]()


def test_globals_that_only_special_methods_name(tmp_path):
    def script():
        GLOBAL.update(noise=Noise(), scale=Noise("python"))
        return small(loss=CountingLoss()), {"x": ReadingGlobals()}, []

    check(script, tmp_path, [("on_train_batch_end", 7)])


SEEN = []


def test_a_global_list_that_steers_training(tmp_path):
    def schedule(epoch):
        SEEN.append(epoch)
        return 0.1 / len(SEEN)

    def script():
        SEEN.clear()
        return small(), {"x": Batches()}, [callbacks.LearningRateScheduler(schedule)]

    check(script, tmp_path, [("on_train_batch_end", 11)])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("steps", [None, 5])
def test_global_draws_on_a_prefetching_thread(steps, tmp_path):
    def batches():
        for index in range(30 if steps else 9):
            threading.Event().wait(0.004)  # The thread is still at work when a step ends.
            yield X[index % 4 :: 4] + np.random.rand(), Y[index % 4 :: 4]

    def script():
        rows = kerasish.data.Dataset.from_generator(batches).prefetch(4)
        return small(), {"x": rows, "steps_per_epoch": steps}, []

    check(script, tmp_path, [("on_train_batch_end", 13)])


LATE = {
    "function": lambda self: setattr(self.model.layers[0], "activation", ops.tanh),
    "Sequential": lambda self: setattr(self, "teacher", small(kerasish.Input((4,)))),
    "Template": lambda self: setattr(self, "text", string.Template("$a")),
}


@pytest.mark.parametrize("kind", LATE)
def test_what_training_makes_and_no_backup_can_is_refused(kind, tmp_path):
    class Late(callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            LATE[kind](self)

    with pytest.raises(TypeError, match=f"training has put a {kind} into"):
        small().fit(X, Y, epochs=2, verbose=0, callbacks=[BackupAndRestore(tmp_path), Late()])


def test_a_layers_array_that_was_drawn_without_a_seed_is_restored(tmp_path):
    class Projection(layers.Layer):
        def build(self, shape):
            self.matrix = np.random.default_rng().normal(size=(4, 4)).astype("float32")

        def call(self, x):
            return ops.matmul(x, self.matrix)

    made = Projection(), Projection()
    for layer in made:
        restart()
        small(layer).fit(X, Y, verbose=0, callbacks=[BackupAndRestore(tmp_path)])
    np.testing.assert_array_equal(made[1].matrix, made[0].matrix)
