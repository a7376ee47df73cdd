"""The stages that interleave, sample, group and drop. `tests/tensorflow/cases` has their orders."""

import itertools
import threading

import numpy as np
import pytest

import kerasish
from kerasish import layers, utils
from kerasish.data import AUTOTUNE, Dataset, Options, experimental
from tests.data.dataset.test_passes import assert_threads_end, plain


def shuffled(start, stop):
    return Dataset.range(start, stop).shuffle(stop - start)


def noisy(i):
    return i + kerasish.random.uniform(()).numpy() / 2


def failing(i):
    if i % 3 == 0:
        raise ValueError(f"bad {i}")
    return i


PIPELINES = {
    "interleave": lambda threads=None: shuffled(0, 6).interleave(
        lambda i: shuffled(i * 9, i * 9 + i + 1).map(noisy), 3, 2, threads
    ),
    "sample": lambda: Dataset.sample_from_datasets([shuffled(0, 9), shuffled(20, 40)], [1, 2]),
    "choose": lambda: Dataset.choose_from_datasets(
        [shuffled(0, 10), shuffled(20, 30)], Dataset.range(2).repeat(10)
    ),
    "scan": lambda: shuffled(0, 20).scan(0, lambda count, i: (count + 1, i)),
    "groups": lambda: shuffled(0, 20).group_by_window(lambda i: i % 3, lambda _, w: w, 4),
    "resample": lambda: shuffled(0, 60).rejection_resample(lambda i: int(i < 20), [1, 1]),
    "errors": lambda: shuffled(0, 30).map(failing, 2).ignore_errors(),
    "unique": lambda: shuffled(0, 40).map(lambda i: i % 20).unique(),
    "counted": lambda: shuffled(0, 30).filter(lambda i: i < 20).assert_cardinality(20),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pass_can_be_entered_anywhere_in_a_new_pipeline(name):
    def read(number, skip=0):
        utils.set_random_seed(0)
        return plain(PIPELINES[name]()._stage.read(7, number, skip, trains=True))

    whole = read(1)
    assert whole != read(2)
    for skip in 1, len(whole) // 2, len(whole):
        assert read(1, skip) == whole[skip:]


@pytest.mark.parametrize("name", PIPELINES)
def test_take_and_skip_split_it(name):
    ds = PIPELINES[name]().map(lambda *parts: np.int64(parts[-1]))
    first, rest = ds.take(8), ds.skip(8)
    held = plain(first)
    assert len(held) == 8
    for seed in range(3):
        assert sorted(plain(first._stage.read(seed, seed, trains=True))) == sorted(held)
        assert not set(held) & set(plain(rest._stage.read(seed, seed, trains=True)))


def test_threads_do_not_change_an_interleave():
    def read(threads):
        utils.set_random_seed(0)
        return plain(PIPELINES["interleave"](threads))

    assert read(None) == read(2) == read(AUTOTUNE)
    assert_threads_end()


def test_sampling_follows_the_weights():
    parts = [Dataset.from_tensors(i).repeat() for i in range(3)]
    ds = Dataset.sample_from_datasets(parts, [0.1, 0.6, 0.3], seed=1)
    drawn = plain(itertools.islice(ds, 2000))
    np.testing.assert_allclose(np.bincount(drawn) / 2000, [0.1, 0.6, 0.3], atol=0.03)
    assert plain(itertools.islice(ds, 50)) == drawn[:50]
    assert ds.cardinality() == experimental.INFINITE_CARDINALITY
    again = Dataset.sample_from_datasets(parts, seed=1, rerandomize_each_iteration=True)
    assert plain(itertools.islice(again, 50)) != plain(itertools.islice(again, 50))


def test_sampling_goes_on_or_stops_when_one_ends():
    parts = [Dataset.range(2), Dataset.range(2, 50)]
    assert sorted(plain(Dataset.sample_from_datasets(parts, [1, 1e-12]))) == list(range(50))
    assert plain(Dataset.sample_from_datasets(parts, [1, 1e-12], None, True)) == [0, 1]
    with pytest.raises(ValueError, match="2 numbers"):
        Dataset.sample_from_datasets(parts, [1])


def test_parts_of_repeated_samples_are_refused():
    ds = Dataset.sample_from_datasets([Dataset.range(5).repeat(), Dataset.range(5, 9).repeat()])
    validation, _ = ds.take(4), ds.skip(4)
    with pytest.raises(ValueError, match="overlap"):
        list(validation)


@pytest.mark.parametrize("initial", [None, [0.9, 0.1]])
def test_resampling_balances_classes(initial):
    ds = Dataset.range(3000).rejection_resample(lambda i: int(i % 10 == 0), [1, 1], initial, 0)
    assert np.mean([kind for kind, _ in plain(ds)]) == pytest.approx(0.5, abs=0.07)


def test_ignoring_errors_never_puts_pairs_out_of_step():
    numbers = Dataset.range(1, 7)
    with pytest.warns(UserWarning, match="bad"):
        assert plain(numbers.map(failing).batch(2).ignore_errors(True)) == [[1, 2], [4, 5]]
    for ds in Dataset.zip(numbers.map(failing), numbers), numbers.map(failing).take(4):
        with pytest.raises(ValueError, match="right after the stage"):
            list(ds.ignore_errors())
    with pytest.raises(AttributeError):
        list(numbers.map(lambda i: i.mistyped if i > 2 else i).ignore_errors())
    with pytest.raises(ValueError, match="every element failed"):
        list(numbers.map(lambda i: failing(3 * i)).ignore_errors())
    assert Dataset.range(3).map(failing).ignore_errors().element_spec.dtype == "int64"


def test_options_merge_and_limit_threads():
    first, second, used = Options(), Options(), set()
    first.experimental_distribute.auto_shard_policy = experimental.AutoShardPolicy.DATA
    second.threading.private_threadpool_size = 1
    ds = Dataset.range(9).with_options(first).with_options(second)
    ds = ds.map(lambda i: used.add(threading.current_thread()) or i, 4)
    assert plain(ds) == list(range(9))
    assert used == {threading.current_thread()}
    assert ds.options().experimental_distribute.auto_shard_policy.name == "DATA"
    with pytest.raises(AttributeError, match="deterministic"):
        first.determinstic = False


def test_fit_takes_buckets():
    rows = Dataset.range(1, 13).map(lambda n: (np.ones(n, "int32"), np.float32(n)))
    ds = rows.bucket_by_sequence_length(lambda x, _: len(x), [5, 9], [4, 4, 2])
    assert [spec.shape for spec in ds.element_spec] == [(None, None), (None,)]
    model = kerasish.Sequential([layers.Embedding(2, 2), layers.GlobalMaxPool1D(), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(ds, epochs=2, verbose=0)
    assert int(model.optimizer.iterations) == 8


def test_a_cache_on_disk_is_filled_once_and_leaves_nothing(tmp_path):
    calls = []
    ds = Dataset.range(5).map(lambda i: calls.append(i) or {"x": np.full(i, i), "s": str(i)})
    ds = ds.cache(tmp_path / "new" / "cache")
    first = plain(ds)
    assert plain(Dataset.zip(ds, ds.skip(2))) == list(zip(first, first[2:], strict=False))
    assert len(calls) == 5
    assert not list((tmp_path / "new").iterdir())


def test_the_fused_stages_of_older_scripts():
    ds = Dataset.range(5).apply(experimental.shuffle_and_repeat(5, 2, seed=1))
    batches = plain(ds.apply(experimental.map_and_batch(lambda i: -i, 5, 2)))
    assert [sorted(batch) for batch in batches] == [[-4, -3, -2, -1, 0]] * 2
    assert batches[0] != batches[1]
