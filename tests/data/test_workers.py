"""`use_multiprocessing=True`."""

import multiprocessing
import os
import random
import signal
import sys
import time

import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, utils
from kerasish.data import workers
from kerasish.data.adapters import DatasetAdapter
from kerasish.preprocessing.image import ImageDataGenerator
from tests.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="local classes need a fork")


class Made(utils.PyDataset):
    def __init__(self, make, count=6, workers=2):
        super().__init__(workers, use_multiprocessing=True, max_queue_size=3)
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.array([self.make(index)], "float32").reshape(1, -1)


def predict(source, **options):
    return kerasish.Sequential([layers.Identity()]).predict(source, verbose=0, **options)


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("count", [1, 3])
def test_batches_come_in_order_from_other_processes(count):
    source = Made(lambda i: time.sleep(0.01 * (i == 0)) or (i, os.getpid() % 2**24), 9, count)
    rows, pids = predict(source).T
    assert rows.tolist() == list(range(9))
    assert len(set(pids)) == count and os.getpid() % 2**24 not in pids
    assert predict(source, steps=2)[:, 0].tolist() == [0, 1]


def test_workers_do_not_share_their_place_in_a_file(tmp_path):
    (tmp_path / "rows").write_bytes(bytes(range(12)))
    with open(tmp_path / "rows", "rb", buffering=0) as file:
        source = Made(lambda i: (file.seek(i), time.sleep(0.005), file.read(1)[0])[2], 12, 3)
        assert predict(source).ravel().tolist() == list(range(12))


def test_every_generator_draws_apart_and_reproducibly_with_any_number_of_workers():
    def two_passes(count, seed=0):
        utils.set_random_seed(seed)
        own, twin, old = (
            np.random.default_rng(1),
            np.random.default_rng(1),
            np.random.RandomState(1),
        )
        python, stream = random.Random(1), kerasish.random.SeedGenerator(1)

        def draws(_):
            assert own.random() == twin.random()
            return (
                *(x.random() for x in (random, np.random, own, old, python, twin)),
                *(torch.rand((), generator=x) for x in (None, source.generator)),
                *(float(kerasish.random.uniform((), seed=x)) for x in (None, stream)),
            )

        source = Made(draws, 4, count)
        source.generator = torch.Generator().manual_seed(1)
        return np.concatenate([predict(source), predict(source)])

    drawn = two_passes(2)
    assert all(len(set(column)) == 8 for column in drawn.T)
    assert (drawn == two_passes(1)).all() and (drawn != two_passes(1, seed=1)).all()


def test_a_pass_is_resumed_with_the_same_draws():
    def adapter():
        return DatasetAdapter(Made(lambda i: np.random.rand()), lambda x: (x.item(), 1), None, True)

    whole, resumed = adapter(), adapter()
    batches = whole.epoch()
    next(batches)
    resumed.resume(whole.position())
    assert list(resumed.epoch()) == list(batches) and resumed.inexact is None


def test_workers_see_what_the_hooks_did():
    class Counting(Made):
        passes = 0

        def on_epoch_end(self):
            self.passes += 1

    parent = os.getpid()
    source = Counting(lambda i: source.passes if os.getpid() != parent else -1, 3)
    assert [predict(source).ravel().tolist() for _ in range(2)] == [[0] * 3, [1] * 3]


def test_a_seeded_flow_trains_as_it_does_in_one_process(rng):
    images = rng.random((10, 4, 4, 1))

    def weights(**options):
        utils.set_random_seed(0)
        model = kerasish.Sequential([kerasish.Input((4, 4, 1)), layers.Dense(1)])
        model.compile("sgd", "mse")
        flow = ImageDataGenerator(rotation_range=90).flow(images, images, 2, seed=1)
        model.fit(flow, epochs=2, verbose=0, **options)
        return [weight.tolist() for weight in model.get_weights()]

    assert weights(workers=2, use_multiprocessing=True) == weights()


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail():
    raise Awkward(1, 2)


@pytest.mark.parametrize(
    "mishap, kind, message",
    [
        (lambda: {}["key"], KeyError, "(?s)made batch 3 of Made.*in <lambda>"),
        (fail, RuntimeError, "Awkward: 1 and 2"),
        (lambda: os._exit(7), RuntimeError, "exited with code 7 before it gave batch"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "killed by signal 9"),
    ],
)
def test_an_error_or_a_death_reaches_the_caller(mishap, kind, message):
    with pytest.raises(kind, match=message):
        predict(Made(lambda i: mishap() if i == 3 else i))


def test_workers_leave_stop_signals_to_the_parent():
    def signalled(index):
        os.kill(os.getpid(), [signal.SIGINT, signal.SIGTERM][index % 2])
        return index

    assert predict(Made(signalled, 4, 1)).ravel().tolist() == [0, 1, 2, 3]


def test_workers_that_cannot_fork_need_a_data_set_that_pickles(monkeypatch):
    monkeypatch.setattr(workers, "_FORKS", False)
    with pytest.raises(Exception, match="use_multiprocessing=False"):
        predict(Made(lambda i: i))


@pytest.mark.parametrize("end", ["pass", "os.kill(os.getpid(), 9)"])
def test_workers_end_with_their_parent(end):
    # The workers hold the output's pipe, so this returns only once they have gone.
    code = f"""
    import os, time
    from kerasish.data import sequence, workers
    class Slow(sequence.PyDataset):
        def __getitem__(self, index):
            time.sleep(20 * index)
            print("made", index)
    batches = workers.in_processes(Slow(2), range(3), 0, 0)
    next(batches)
    {end}
    """
    assert run_python(code, check=False).stdout == "made 0\n"
