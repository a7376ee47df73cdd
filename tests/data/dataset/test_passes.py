"""Orders, random streams, threads and errors."""

import contextvars
import gc
import itertools
import random
import signal
import threading
import time
import tracemalloc
from collections import Counter

import h5py
import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, utils
from kerasish.base import nest, seeds
from kerasish.base.context import context
from kerasish.data import AUTOTUNE, Dataset
from kerasish.data.dataset import rows
from tests.data.dataset.recipes import random_pipeline
from tests.support import assert_identical, run_python


def plain(elements):
    return [nest.map_leaves(lambda x: np.asarray(x).tolist(), element) for element in elements]


def workers():
    return [t for t in threading.enumerate() if t.name.startswith("kerasish-data")]


def assert_threads_end():
    for thread in workers():
        thread.join(10)
    assert not workers()


def numbers(count, on_rows):
    return Dataset.range(count) if on_rows else Dataset.range(count).map(lambda i: i)


@pytest.mark.parametrize("block", [3, 1 << 14])
def test_a_pass_can_be_entered_anywhere_in_a_new_pipeline(block, monkeypatch):
    how = {"trains": block == 3}
    monkeypatch.setattr(rows, "_BLOCK", block)

    def build(seed):
        utils.set_random_seed(0)
        return random_pipeline(Dataset, seed, shuffles=True)

    for seed in range(block, block + 50):
        ds, steps = build(seed)
        plain(ds._stage.read(4, 0))  # Fills the caches.
        whole = plain(ds._stage.read(7, 1, **how))
        assert ds._stage.size in (None, len(whole)) or not whole, steps
        for skip in {0, 1, len(whole) // 2, len(whole), len(whole) + 2}:
            assert plain(build(seed)[0]._stage.read(7, 1, skip, **how)) == whole[skip:], steps
        if (arrays := ds._stage.arrays) is not None:
            chosen = itertools.chain(*ds._stage.read_rows(7, 1, 1, **how))
            assert plain((arrays[0][i], {"y": arrays[1]["y"][i]}) for i in chosen) == whole[1:]


def test_skipping_calls_no_function_and_rows_stay_rows():
    called = []
    ds = Dataset.range(100).shuffle(100).map(lambda i: called.append(i) or i).batch(10).repeat(3)
    assert len(list(ds.prefetch(1)._stage.read(0, 0, 28))) == 2
    assert len(called) == 20
    x, y = map(Dataset.from_tensor_slices, (np.ones((9, 2)), np.ones(9)))
    ds = Dataset.zip(x, y).cache().skip(1).shuffle(4).repeat().batch(2).take(9).prefetch(AUTOTUNE)
    assert [a.shape for a in ds._stage.arrays] == [(9, 2), (9,)]


@pytest.mark.parametrize("on_rows", [True, False])
def test_shuffle_draws_evenly_from_its_buffer(on_rows):
    orders = Counter(tuple(plain(numbers(4, on_rows).shuffle(2))) for _ in range(800))
    # Three fair choices between two.
    expected = {p for p in itertools.permutations(range(4)) if all(np.less(p, range(2, 6)))}
    assert set(orders) == expected and len(expected) == 8
    assert all(60 < count < 140 for count in orders.values())


@pytest.mark.parametrize("block", [1, 7, 1 << 14])
def test_one_seed_keeps_rows_and_loaded_elements_in_step(block, monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK", block)
    for size in 1, 2, 5, 49, 50, 999:
        pairs = Dataset.zip(*(numbers(50, on_rows).shuffle(size, 3) for on_rows in (True, False)))
        assert all(a == b for a, b in pairs.repeat(2))


@pytest.mark.parametrize("on_rows", [True, False])
def test_seeds_and_reshuffling(on_rows):
    source = numbers(50, on_rows)
    first, second = source.shuffle(50, 3), source.shuffle(50, 3)
    passes = [plain(first.batch(50)) for _ in range(3)]
    assert passes == [plain(second.batch(50)) for _ in range(3)]
    assert passes[0] != passes[1] != passes[2]
    assert all(a == b for a, b in Dataset.zip(first, source.shuffle(50, 3)))
    assert any(a != b for a, b in Dataset.zip(source.shuffle(50), source.shuffle(50)))
    twice = plain(source.shuffle(source.cardinality()).repeat(2))
    assert twice[:50] != twice[50:] and sorted(twice[:50]) == sorted(twice[50:]) == plain(source)
    fixed = source.shuffle(kerasish.data.UNKNOWN_CARDINALITY, reshuffle_each_iteration=False)
    assert plain(fixed.repeat(2)) == plain(fixed) * 2 != plain(source) * 2
    assert plain(fixed) != plain(source.shuffle(50, reshuffle_each_iteration=False))

    def after(seed):
        utils.set_random_seed(seed)
        return [plain(source.shuffle(50, None, flag)) for flag in (True, False)]

    assert after(1) == after(1) and all(a != b for a, b in zip(after(1), after(2), strict=True))


def test_a_split_without_a_seed_is_the_same_in_a_restarted_process_and_needs_no_torch():
    code = """
import sys
from kerasish.data import Dataset
ds = Dataset.range(30).shuffle(30, reshuffle_each_iteration=False).map(lambda i: i + 1, 2)
print([int(i) for i in ds.prefetch(1)], "torch" in sys.modules)
left_open = iter(ds.repeat().prefetch(2))
next(left_open)
"""
    first, second = run_python(code).stdout, run_python(code).stdout
    assert first == second and first.endswith("False\n") and not first.startswith("[1, 2, 3")


def augmented(threads, seed=None):
    augment = kerasish.Sequential([layers.RandomBrightness(0.5, seed=seed), layers.RandomFlip()])
    delays = random.Random()

    def change(image):
        time.sleep(delays.random() / 1000)
        return augment(image, training=True) + kerasish.random.uniform(())

    images = np.full((12, 2, 2, 1), 128, "float32")
    return Dataset.from_tensor_slices(images).map(change, threads).batch(3).prefetch(2)


@pytest.mark.parametrize("seed", [None, 5])
def test_random_layers_do_not_depend_on_threads_and_leave_the_global_stream_alone(seed):
    whole = plain(augmented(None, seed)._stage.read(1, 2))
    assert len(np.unique(whole)) == 12
    ds, before = augmented(4, seed), seeds._global.draws
    assert plain(ds._stage.read(1, 2)) == whole
    assert plain(augmented(3, seed)._stage.read(1, 2, 3)) == whole[3:]
    assert seeds._global.draws == before and ds._stage.inexact is None
    assert not set(np.ravel(plain(ds._stage.read(1, 3)))) & set(np.ravel(whole))

    def two_passes(threads):
        utils.set_random_seed(3)
        ds = augmented(threads, seed)
        return plain(ds), plain(ds)

    first, second = two_passes(4)
    assert first != second and two_passes(None) == (first, second)


@pytest.mark.parametrize("stop", [3, 9])
def test_a_run_with_augmentation_on_threads_resumes_bit_for_bit(stop, tmp_path):
    def run(folder, stop=None):
        utils.set_random_seed(2)
        model = kerasish.Sequential([layers.Flatten(), layers.Dropout(0.5), layers.Dense(1)])
        model.compile("adam", "mse")
        ds, steps = augmented(3).map(lambda x: (x, x[:, 0, 0])).shuffle(2), itertools.count(1)

        def interrupt(*_):
            if next(steps) == stop:
                raise KeyboardInterrupt

        callbacks = [
            kerasish.callbacks.BackupAndRestore(tmp_path / folder, save_freq=1),
            kerasish.callbacks.LambdaCallback(on_train_batch_begin=interrupt),
        ]
        model.fit(ds, epochs=3, callbacks=callbacks, verbose=0)
        return model.get_weights(), next(steps) - 1

    with pytest.raises(KeyboardInterrupt) as caught:  # Its traceback holds the feed.
        run("stopped", stop)
    assert_threads_end()
    del caught
    weights, steps = run("stopped")
    assert steps == 12 - (stop - 1)
    assert_identical(weights, run("whole")[0])


def test_layers_with_equal_seeds_change_images_and_masks_alike(rng):
    images = Dataset.from_tensor_slices(rng.random((20, 3, 3, 1), "float32"))
    one, other, third = (layers.RandomFlip(seed=4) for _ in range(3))
    pairs = Dataset.zip(images.map(one, 2), images.map(other))
    passes = [plain(pairs), plain(pairs), plain(pairs._stage.read(1, 1))]
    assert all(a == b for pairs in passes for a, b in pairs)
    assert passes[0] != passes[1]
    assert plain(images.map(third)) == [a for a, _ in passes[0]]
    with pytest.raises(ValueError, match="seed=4 that another stage uses"):
        plain(Dataset.zip(images.map(one), images.map(one)))


@pytest.mark.parametrize(
    "name, draw",
    [("NumPy", np.random.rand), ("Python", random.random), ("torch", lambda: torch.rand(()))],
)
def test_global_generators_and_generators_are_inexact(name, draw):
    ds = Dataset.range(2).map(lambda _: draw()).batch(2)
    list(ds)
    assert f"{name}'s global generator" in ds._stage.inexact
    assert "from_generator" in Dataset.from_generator(list).batch(2)._stage.inexact


def test_map_runs_on_several_threads_at_once_and_keeps_the_order():
    meeting = threading.Barrier(3, timeout=20)

    def meet(i):
        if i:  # The first call runs alone.
            meeting.wait()
        return i

    assert plain(Dataset.range(10).map(meet, 3, deterministic=False)) == list(range(10))


def test_prefetch_works_ahead_but_not_far():
    made = [threading.Event() for _ in range(9)]
    items = iter(Dataset.range(9).map(lambda i: made[i].set() or i).prefetch(3))
    next(items)
    assert made[3].wait(20) and not made[4].is_set()


@pytest.mark.parametrize("threads", [None, 2])
def test_functions_see_the_callers_context_but_not_its_tape(threads):
    setting, weight = contextvars.ContextVar("setting"), kerasish.Variable(2.0)
    setting.set(3)

    def function(i):
        assert not context.tapes
        return weight * setting.get()

    with kerasish.GradientTape():
        assert plain(Dataset.range(3).map(function, threads).prefetch(1)) == [6, 6, 6]


def test_a_generator_may_hold_a_context_open():
    def generate():
        with kerasish.device("cpu"):
            yield from range(3)

    assert plain(Dataset.from_generator(generate).prefetch(1)) == [0, 1, 2]


@pytest.mark.parametrize("ahead", [0, 2])
@pytest.mark.parametrize("threads", [None, 3])
def test_an_error_comes_in_its_turn_and_names_the_element(threads, ahead):
    def look_up(word):
        return {"a": 1}[word]

    words = Dataset.from_tensor_slices(list("aaaaabaaaaaaaaaaa")).prefetch(1)
    ds, seen = words.map(look_up, threads).map(lambda i: i, threads).prefetch(ahead), []
    with pytest.raises(KeyError) as caught:
        for item in ds:
            seen.append(item)
    assert len(seen) == 5
    assert caught.value.__notes__ == ["In Dataset.map(look_up), at element 5: 'b'"]
    assert_threads_end()


def test_an_error_in_a_generator_names_the_element():
    ds = Dataset.from_generator(lambda: (1 / i for i in (2, 1, 0)), name="ratios").prefetch(1)
    with pytest.raises(ZeroDivisionError, match=r"In ratios\(<lambda>\), at element 2"):
        list(ds)


def test_threads_end_when_an_iterator_is_dropped():
    ds = Dataset.range(5).repeat().map(lambda i: i, 3).prefetch(2).map(lambda i: i, 2).prefetch(2)
    items = iter(ds)
    for _ in range(9):
        next(items)
    assert len(workers()) >= 4
    del items
    assert_threads_end()
    assert len(list(ds.take(4).repeat(5))) == 20
    assert_threads_end()
    cycle = [iter(ds)]
    next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert_threads_end()


def test_ctrl_c_ends_a_thread_that_would_never_finish():
    main = threading.current_thread()
    if main is not threading.main_thread():
        pytest.skip("signals reach only the main thread")

    def never(index, _):
        if index == 200:
            signal.pthread_kill(main.ident, signal.SIGINT)
        return False

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(Dataset.range(3).repeat().enumerate().filter(never).prefetch(1))
    finally:
        signal.signal(signal.SIGINT, before)
    assert_threads_end()


def test_cache_keeps_only_a_whole_pass():
    called = []
    source = Dataset.range(6).map(lambda i: called.append(i) or i)
    for ds in source.cache(), source.filter(lambda _: True).cache():
        called.clear()
        assert plain(ds.take(2)) == [0, 1]
        assert plain(ds._stage.read(0, 0, 4)) == [4, 5]
        assert all(a == b for a, b in Dataset.zip(ds, ds))
        assert plain(ds) == list(range(6))
        called.clear()
        assert plain(ds.repeat(2)) == list(range(6)) * 2 and not called
    ds = source.cache()
    plain(ds.take(6))
    called.clear()
    assert len(plain(ds)) == 6 and not called


def test_memory_does_not_grow_with_the_data(tmp_path):
    def peak(count):
        with h5py.File(tmp_path / f"{count}.h5", "w") as file:
            stored = file.create_dataset("x", (count, 4096), "float32")
            ds = Dataset.from_tensor_slices(stored).shuffle(count).batch(16)
            ds = ds.map(lambda x: x + 1, 2).unbatch().shuffle(20).batch(16).prefetch(2)
            tracemalloc.start()
            assert sum(map(len, ds)) == count
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most

    assert peak(3200) < 2 * peak(320)
    assert plain(Dataset.range(10**15).skip(10**14).shuffle(1).batch(2).take(1)) == [
        [10**14, 10**14 + 1]
    ]
