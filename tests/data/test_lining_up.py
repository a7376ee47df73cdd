"""`predict` gives a shuffled source's rows in source order, or refuses it."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils import data as torch_data

import kerasish
from kerasish import layers
from kerasish.data import Dataset
from kerasish.preprocessing.image import ImageDataGenerator
from kerasish.preprocessing.sequence import TimeseriesGenerator

X = np.arange(22, dtype="float32")[:, None]
ROWS = list(range(22))
SAMPLES = torch_data.TensorDataset(torch.from_numpy(X), torch.from_numpy(X))


def predicted(source, **options):
    model = kerasish.Sequential([layers.Identity()])
    return model.predict(source, verbose=0, **options).ravel().tolist()


def labels_of(batches):
    return np.concatenate([y for _, y in batches]).ravel().tolist()


def pairs():
    return Dataset.from_tensor_slices((X, X))


def flow():
    return ImageDataGenerator().flow(X[..., None, None], X, 4)


class Mixing:
    def __init__(self, size=None):
        self.size = size

    def __len__(self):
        return 22 // (self.size or 1)

    def __iter__(self):
        rows = np.random.permutation(22)
        return iter((rows.reshape(-1, self.size) if self.size else rows).tolist())


def loader(**options):
    return torch_data.DataLoader(SAMPLES, **options)


def random_batches():
    return torch_data.BatchSampler(torch_data.RandomSampler(SAMPLES), 4, False)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pairs().shuffle(22).batch(4),
        lambda: pairs().map(lambda x, y: x).shuffle(5, 1).batch(4).shuffle(3).prefetch(1),
        lambda: (
            pairs()
            .batch(11)
            .flat_map(lambda x, y: Dataset.from_tensor_slices(x).shuffle(9))
            .batch(3)
        ),
        lambda: kerasish.utils.timeseries_dataset_from_array(X, None, 1, shuffle=True),
        lambda: loader(batch_size=4, shuffle=True),
        lambda: loader(batch_size=4, shuffle=True, num_workers=1, persistent_workers=True),
        lambda: loader(batch_size=4, sampler=torch_data.SubsetRandomSampler(ROWS)),
        lambda: loader(batch_size=None, sampler=random_batches()),
        lambda: loader(batch_sampler=random_batches()),
        lambda: loader(batch_size=4, sampler=Mixing()),
        lambda: loader(batch_sampler=Mixing(2)),
        flow,
    ],
)
def test_rows_come_in_source_order(make):
    source = make()
    assert predicted(source) == predicted(source) == ROWS


def test_an_order_that_never_changes_is_kept():
    mixed = pairs().shuffle(22)
    for ds in mixed.cache(), mixed.skip(3), pairs().shuffle(22, reshuffle_each_iteration=False):
        assert labels_of(ds.batch(4)) == predicted(ds.batch(4)) == labels_of(ds.batch(4)) != ROWS
    assert predicted(loader(sampler=ROWS[::-1])) == ROWS[::-1]


def test_a_loader_and_inputs_alone_go_on_shuffling():
    source, inputs = loader(batch_size=4, shuffle=True), Dataset.from_tensor_slices(X).shuffle(22)
    assert predicted(source) == predicted(inputs.batch(4)) == ROWS
    assert labels_of(source) != ROWS != np.ravel(list(inputs)).tolist()


@pytest.mark.parametrize(
    "make, read",
    [
        (lambda: pairs().shuffle(22).batch(4), labels_of),
        (
            lambda: pairs().shuffle(22).batch(4),
            lambda ds: labels_of(ds.unbatch().as_numpy_iterator()),
        ),
        (lambda: pairs().map(lambda *xy: xy).shuffle(22).batch(4), labels_of),
        (flow, lambda source: labels_of(source[i] for i in range(6))),
        (flow, lambda source: labels_of(next(source) for _ in range(6))),
    ],
)
def test_labels_from_a_loop_line_up_or_predict_is_refused(make, read):
    source = make()
    for _ in range(2):
        next(iter(source))
        assert predicted(source) == read(source) == ROWS
    source = make()
    assert read(source) != ROWS
    for _ in range(2):
        with pytest.raises(ValueError, match="has been read through"):
            predicted(source)
    seen = []

    class Noting(kerasish.Model):
        def train_step(self, data):
            seen.append(data)
            return {}

    model = Noting()
    model.compile("sgd")
    for _ in range(2):
        seen.clear()
        model.fit(source, shuffle=False, verbose=0)
        assert labels_of(seen) != ROWS == predicted(source)


def test_adapt_is_no_loop_of_the_user_s():
    ds = pairs().shuffle(22).batch(4)
    layers.Normalization().adapt(ds)
    assert predicted(ds) == ROWS


class Own(kerasish.utils.PyDataset):
    def __init__(self, rows, change):
        self.rows, self.change = rows, change

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return np.asarray(self.rows).astype("float32").reshape(22, 1)[11 * index : 11 * index + 11]

    def on_epoch_end(self):
        self.rows = self.change(self.rows)


@pytest.mark.parametrize("rows", [X, ROWS, list(X), pd.DataFrame(X), torch.from_numpy(X)])
def test_a_data_set_that_reorders_itself_is_refused(rows):
    assert predicted(Own(rows, lambda rows: rows * 1)) == ROWS
    with pytest.raises(ValueError, match="Own.on_epoch_end gives its rows a new order"):
        predicted(Own(rows, lambda x: x.flip(0) if torch.is_tensor(x) else x[::-1]))


def test_rows_that_are_drawn_at_random_are_refused():
    for source in (
        loader(sampler=torch_data.WeightedRandomSampler([1] * 22, 22)),
        loader(sampler=torch_data.RandomSampler(SAMPLES, num_samples=5)),
        TimeseriesGenerator(X, X, 1, shuffle=True),
    ):
        with pytest.raises(ValueError, match="would not line up"):
            predicted(source)


def train_by_hand(source):
    model = kerasish.Sequential([layers.Dense(1)])
    model.compile("adam", "mse")
    for x, y in source:
        model.train_on_batch(x, y)


def test_a_training_loop_is_no_pass_for_labels():
    source = pairs().shuffle(22).batch(8)
    train_by_hand(source)
    assert predicted(source) == labels_of(source) == ROWS


def test_a_training_loop_never_runs_through_the_order_that_predict_left():
    source = pairs().shuffle(22).batch(8)
    predicted(source)
    with pytest.raises(ValueError, match="trains on a Dataset that is in source order"):
        train_by_hand(source.repeat(2))
    assert labels_of(source) != ROWS
