"""Parts never share an element, and the inputs of a zip stay in step."""

import random

import numpy as np
import pytest

import kerasish
from kerasish import layers
from kerasish.data import Dataset


def ids(elements):
    return [int(x) for element in elements for x in np.ravel(element)]


def in_fit(ds, number):
    return ids(ds._stage.read(number, number, trains=True))


def numbered_by_zip(ds):
    return Dataset.zip(Dataset.range(1000), ds)


def by_filter(number):
    def split(ds):
        kept = (number(ds).filter(lambda i, x: i % 3 == k) for k in range(3))  # noqa: B023
        return [part.map(lambda i, x: x) for part in kept]

    return split


SPLITS = [
    lambda ds: [ds.take(4), ds.skip(4).take(3), ds.skip(4).skip(3)],
    lambda ds: [ds.take(3).concatenate(ds.skip(6)), ds.skip(3).take(3)],
    lambda ds: [ds.map(lambda x: x).take(5).cache(), ds.prefetch(1).skip(5).shuffle(3)],
    lambda ds: [ds.cache().take(5), ds.skip(5)],
    lambda ds: [ds.shard(3, index) for index in range(3)],
    by_filter(Dataset.enumerate),
    by_filter(numbered_by_zip),
]
BETWEEN = [
    lambda ds: ds.map(lambda x: x),
    lambda ds: ds.filter(lambda x: True),
    lambda ds: ds.filter(lambda x: bool(kerasish.random.uniform(()) < 0.9)),
    lambda ds: ds.prefetch(1),
    lambda ds: ds.cache(),
    lambda ds: ds.shuffle(7),
    lambda ds: ds.shuffle(7, 1, reshuffle_each_iteration=False),
    lambda ds: ds.repeat(1),
    lambda ds: ds.skip(1),
    lambda ds: ds.take(38),
    lambda ds: ds.batch(4).unbatch(),
    lambda ds: ds.window(5).flat_map(lambda window: window.shuffle(5)),
    lambda ds: Dataset.zip(ds, ds.map(lambda x: x)).map(lambda x, _: x),
]


@pytest.mark.parametrize("seed", range(70))
def test_parts_keep_their_elements_in_every_pass(seed):
    draw = random.Random(seed)
    ds = Dataset.range(41).shuffle(draw.choice([9, 41]), draw.choice([None, 1]))
    for stage in draw.sample(BETWEEN, draw.randint(0, 3)):
        ds = stage(ds)
    ds = ds.batch(3) if draw.random() < 0.4 else ds
    parts = SPLITS[seed % len(SPLITS)](ds)
    first = [sorted(ids(part)) for part in parts]
    together = sum(first, [])
    assert len(together) == len(set(together)) and sorted(together) == sorted(ids(ds.cache()))
    for number in 1, 2:
        assert [sorted(in_fit(part, number)) for part in parts] == first


@pytest.mark.parametrize("seed", [None, 1])
def test_a_part_that_was_trained_on_has_nothing_of_one_that_is_made_later(seed):
    ds = Dataset.range(30).shuffle(30, seed)
    seen = {x for number in range(3) for x in in_fit(ds.take(20), number)}
    again = ds if seed is None else Dataset.range(30).shuffle(30, seed)
    assert sorted([*seen, *ids(again.skip(20))]) == list(range(30))
    assert ids(ds) != ids(ds) and set(ids(ds.repeat().take(9))) != set(ids(ds.repeat().take(9)))


@pytest.mark.parametrize(
    "split",
    [
        lambda ds: ds.skip(8).batch(4),
        lambda ds: ds.map(lambda x: x).batch(4).prefetch(1).skip(2),
        lambda ds: ds.filter(lambda x: x > 0).skip(8).batch(4),
        lambda ds: ds.shard(2, 0).batch(4),
        lambda ds: by_filter(Dataset.enumerate)(ds)[0].batch(4),
        lambda ds: by_filter(numbered_by_zip)(ds)[0].batch(4),
    ],
)
def test_fit_gets_a_part_in_a_new_order_each_epoch(split):
    seen = []

    class Noting(kerasish.Model):
        def train_step(self, data):
            seen.extend(ids(data))
            return {}

    part, model = split(Dataset.range(60).shuffle(60)), Noting()
    model.compile("sgd")
    model.fit(part, epochs=2, verbose=0)
    first, second = np.split(np.array(seen), 2)
    assert (first != second).any() and sorted(first) == sorted(second) == sorted(ids(part))
    assert ids(part) == ids(part)


def test_enumerate_alone_leaves_the_shuffle_free():
    ds = Dataset.range(30).shuffle(30).enumerate()
    passes = [np.array(list(ds)).T.tolist() for _ in range(2)]
    assert passes[0][0] == passes[1][0] == list(range(30)) and passes[0][1] != passes[1][1]


def test_shard():
    assert ids(Dataset.range(8).shard(3, 1)) == [1, 4, 7] and len(Dataset.range(8).shard(3, 2)) == 2
    with pytest.raises(ValueError, match="less than num_shards"):
        Dataset.range(8).shard(3, 3)


@pytest.mark.parametrize(
    "sides, message",
    [
        (lambda ds: (ds.shuffle(30), ds.shuffle(30)), "different orders"),
        (lambda ds: (ds, ds.shuffle(30, 1)), "different orders"),
        (lambda ds: (ds.repeat(2),) * 2, "after a repeat"),
        (lambda _: (Dataset.from_generator(lambda: np.random.permutation(30)),) * 2, "new order"),
    ],
)
def test_parts_that_cannot_be_apart_are_refused(sides, message):
    first, second = sides(Dataset.range(30))
    validation, training = first.take(9), second.skip(9)
    with pytest.raises(ValueError, match=message):
        ids(training), ids(validation)


def test_several_splits_of_one_source_differ_and_a_generator_may_augment():
    source = Dataset.range(30)
    splits = [(ds.take(9), ds.skip(9)) for ds in (source.shuffle(30), source.shuffle(30))]
    assert all(len(set(ids(a) + ids(b))) == 30 for a, b in splits)
    assert set(ids(splits[0][0])) != set(ids(splits[1][0]))
    noisy = Dataset.from_generator(lambda: np.arange(6) + np.random.rand(6))
    validation, training = noisy.take(2), noisy.skip(2)
    assert ids(training) + ids(validation) + ids(training) == [2, 3, 4, 5, 0, 1, 2, 3, 4, 5]


def slices():
    return Dataset.from_tensor_slices(np.arange(30))


@pytest.mark.parametrize("seeded", [False, True])
@pytest.mark.parametrize(
    "left, right, reshuffles",
    [
        (lambda ds: ds, lambda ds: ds.prefetch(1), True),
        (lambda ds: ds.repeat(2), lambda ds: ds.repeat(), True),
        (lambda ds: ds.skip(4), lambda ds: ds.skip(4), None),
        (lambda ds: ds.take(9), lambda ds: ds, False),
        (lambda ds: ds.cache(), lambda ds: ds, False),
        (lambda ds: ds.repeat(), lambda ds: ds, False),
        (lambda ds: ds.concatenate(slices()), lambda ds: ds, False),
        (lambda ds: Dataset.zip(ds, ds).map(lambda a, _: a), lambda ds: ds, True),
    ],
)
def test_inputs_from_one_shuffle_stay_in_step(left, right, reshuffles, seeded):
    one = slices().shuffle(30, 1 if seeded else None)
    other = slices().shuffle(99, 1) if seeded else one
    pairs = Dataset.zip(left(one.map(lambda x: x)), right(other.map(lambda x: x)))
    passes = [in_fit(pairs, 1), in_fit(pairs, 2), ids(pairs)]
    assert all(one[::2] == one[1::2] != sorted(one[::2]) for one in passes)
    assert reshuffles is None or (passes[0] != passes[1]) == reshuffles


def test_inputs_get_the_same_from_a_stage_that_they_share(rng):
    def taken_apart(ds):
        return Dataset.zip(ds.map(lambda x: x), ds.map(lambda x: x).prefetch(1))

    images, flip = Dataset.from_tensor_slices(rng.random((9, 2, 2, 1))), layers.RandomFlip()
    flipped = images.map(flip)
    assert all((a == b).all() for a, b in taken_apart(flipped))
    assert any((a != b).any() for a, b in Dataset.zip(flipped, images.map(flip)))
    assert ids(taken_apart(Dataset.from_generator(lambda: range(2)))) == [0, 0, 1, 1]
    for pairs in (
        Dataset.zip(flipped, flipped),
        taken_apart(images.map(lambda x: x + np.random.rand())),
        taken_apart(images.map(lambda x: x + np.random.rand()).cache()),
        taken_apart(Dataset.from_generator(lambda: np.random.permutation(30))),
    ):
        with pytest.raises(ValueError, match="do not belong together"):
            list(pairs)


def test_columns_that_are_shuffled_apart_are_refused():
    x, y, both = slices(), slices(), Dataset.zip(slices(), slices())
    mixed = both.shuffle(30)
    for inputs in (
        (x.shuffle(30), y),
        (x.shuffle(30).repeat(), y.shuffle(30).batch(1).repeat()),
        (x.shuffle(30, 1), y.shuffle(9, 1)),
        (x.map(lambda a: [a, a]).shuffle(30, 1), y.shuffle(30, 2)),
        (x.shuffle(30).map(lambda a: {"a": a, "b": a}), y.map(lambda b: {"c": b, "d": b})),
        (mixed.map(lambda a, b: a).shuffle(9), mixed.map(lambda a, b: b)),
    ):
        with pytest.raises(ValueError, match="shuffled apart"):
            Dataset.zip(inputs)
    for inputs in (
        (x.shuffle(30, 1), y.shuffle(30, 2)),
        (x.shuffle(30), x.shuffle(30)),
        (x.shuffle(30), y.take(20).shuffle(30)),
        (mixed, Dataset.zip(x, y).shuffle(30)),
    ):
        assert any(ids([a]) != ids([b]) for a, b in Dataset.zip(inputs))


def loaded():
    return Dataset.from_tensor_slices(np.arange(53)).shuffle(53)


def split():
    return kerasish.utils.split_dataset(np.arange(53), 0.8, shuffle=True)


@pytest.mark.parametrize(
    "parts",
    [
        lambda: (loaded().take(11), loaded().skip(11)),
        lambda: (loaded().shard(2, 0), loaded().shard(2, 1)),
        lambda: (split()[0], split()[1]),
    ],
)
def test_parts_of_two_separate_shuffles_are_refused(parts):
    first, second = parts()
    with pytest.raises(ValueError, match="overlap, since they read the data in different orders"):
        ids(first), ids(second)


def test_repeated_splits_differ_and_each_is_whole():
    splits = [split(), split(), *((ds.shard(2, 0), ds.shard(2, 1)) for ds in (loaded(), loaded()))]
    orders = [ids(second) + ids(first) for first, second in splits]
    assert all(sorted(order) == list(range(53)) for order in orders)
    assert len(set(map(tuple, orders))) == 4
