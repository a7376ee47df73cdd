"""torchmetrics in `compile`, against the same metric on all the data at once."""

from functools import partial

import numpy as np
import pytest
import torch

import kerasish
from kerasish import Input, Model, Sequential, callbacks, layers, losses
from tests.support import assert_close

tm = pytest.importorskip("torchmetrics")
REAL = np.arange(3) < np.array([3, 1, 0, 2, 3, 3, 2])[:, None]


def passing(*before):
    return Sequential([*before, layers.Identity()])


def alone(metric, outputs, y):
    return metric(torch.tensor(outputs, dtype=torch.float32), torch.tensor(y))


def measured(model, x, y, size, **options):
    return list(model.evaluate(x, y, size, 0, return_dict=True, **options).values())[1:]


def ignoring(y, p):
    return p[..., 0]


def targets(rng, kind):
    if kind == "labels":
        return rng.integers(0, 3, (7, 3))
    shape = 7, 3, 1 if kind in ("bit", "number") else 3
    return rng.integers(0, 2, shape) if "bit" in kind else rng.uniform(1, 2, shape).astype("f")


CASES = [
    (tm.Accuracy("multiclass", num_classes=3), "labels"),
    (tm.Precision("multiclass", num_classes=3, average="macro"), "labels"),
    (tm.ConfusionMatrix("multiclass", num_classes=3), "labels"),
    (tm.Recall("binary"), "bit"),
    (tm.AUROC("binary"), "bit"),
    (tm.F1Score("multilabel", num_labels=3, average=None), "bits"),
    (tm.MeanAbsolutePercentageError(), "numbers"),
    (tm.R2Score(), "numbers"),
    (tm.PearsonCorrCoef(), "number"),
    (1 - tm.Recall("binary"), "bit"),
    (tm.functional.r2_score, "number"),
    (partial(tm.functional.f1_score, task="multiclass", num_classes=3, average="macro"), "labels"),
    (tm.functional.classification.binary_auroc, "bit"),
]


@pytest.mark.parametrize(("metric", "kind"), CASES)
def test_the_result_is_that_of_all_real_steps(rng, metric, kind):
    y = targets(rng, kind)
    x = rng.uniform(0.1, 0.9, (7, 3, 3) if kind == "labels" else y.shape) * REAL[..., None]
    rows = [a[REAL].ravel() if a.shape[-1] == 1 else a[REAL] for a in (x, y)]
    expected, y = alone(metric, *rows), y.astype("float32")
    y[~REAL] = np.nan
    (model := passing(layers.Masking())).compile("sgd", ignoring, metrics=[metric])
    assert_close([measured(model, x, y, size) for size in (2, 7)], [[expected]] * 2)
    (model := passing()).compile("sgd", ignoring, weighted_metrics=[metric])
    assert_close(measured(model, x, y, 3, sample_weight=REAL), [expected])


def test_a_collection_leaves_out_ignored_labels_and_takes_one_hot_rows(rng):
    x, y = rng.normal(size=(7, 3, 3)), np.where(REAL, targets(rng, "labels"), -100)
    options = {"task": "multiclass", "num_classes": 3}
    members = {"a": tm.Accuracy(**options), "f": tm.F1Score(**options, average="macro")}
    expected = {f"m_{key}": alone(m, x[REAL], y[REAL]) for key, m in members.items()}
    model, collection = passing(), tm.MetricCollection(members, prefix="m_")
    for loss, data in (torch.nn.CrossEntropyLoss(), (x, y)), ("mse", (x[REAL], np.eye(3)[y[REAL]])):
        model.compile("sgd", loss, metrics=collection)
        logs = model.evaluate(*data, 2, 0, return_dict=True)
        assert list(logs) == model.metrics_names == ["loss", *expected]
        assert_close({key: logs[key] for key in expected}, expected)


def test_images_perplexity_and_a_users_own(rng):
    class Surplus(tm.Metric):
        def __init__(self):
            super().__init__()
            self.add_state("total", torch.zeros(()))

        def update(self, preds, target):
            self.total += (preds - target).sum()

        def compute(self):
            return self.total

    x, y = rng.uniform(size=(2, 3, 12, 12, 2)).astype("float32")
    similarity = tm.image.StructuralSimilarityIndexMeasure(data_range=1.0)
    (model := passing()).compile("sgd", "mse", metrics=[similarity, Surplus])
    expected = alone(similarity, *(np.moveaxis(a, -1, 1) for a in (x, y)))
    assert_close(measured(model, x, y, 2), [expected, (x - y).sum()], 1e-4)
    model = passing(layers.Softmax())
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=[tm.text.Perplexity()])
    loss, perplexity = model.evaluate(rng.normal(size=(7, 3, 3)), targets(rng, "labels"), 2, 0)
    assert_close(perplexity, np.exp(loss))


def test_logits_that_lie_in_0_to_1_are_still_logits():
    loss = losses.BinaryCrossentropy(from_logits=True)
    (model := passing()).compile("sgd", loss, metrics=[tm.Accuracy("binary")])
    assert measured(model, np.array([[0.2], [-3.0]]), np.array([1, 0]), 1) == [1]


def two_outputs(**options):
    kerasish.utils.set_random_seed(0)
    inputs, error = Input((1,)), tm.MeanAbsoluteError()
    model = Model(inputs, {name: layers.Dense(1)(inputs) for name in "ab"})
    both = ["mae", error]
    model.compile("sgd", "mse", metrics={"a": both, "b": both}, **options)
    return model


def fitted(model, **options):
    x = np.linspace(0, 1, 8)[:, None]
    y, held_out = {"a": x, "b": -x}, (x, {"a": 9 * x, "b": x})
    return model.fit(x, y, 2, 2, 0, validation_data=held_out, **options).history


def assert_like_our_own(history):
    for key in "a", "b", "val_a", "val_b":
        assert_close(history[f"{key}_mean_absolute_error"], history[f"{key}_mae"])


def test_state_is_apart_for_each_epoch_output_and_run():
    model, x = two_outputs(), np.ones((2, 1))
    meddling = callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: model.evaluate(x, {"a": 50 * x, "b": x}, verbose=0)
    )
    assert_like_our_own(fitted(model, callbacks=[meddling]))


def test_jit_compile_gives_way_and_its_trial_does_not_count():
    with pytest.warns(UserWarning, match="without jit_compile.*torchmetrics"):
        assert_like_our_own(fitted(two_outputs(jit_compile=True)))


def test_a_run_resumes_in_mid_epoch(tmp_path):
    def crash(batch, logs):
        if batch == 2:
            raise KeyError

    def backup():
        return callbacks.BackupAndRestore(tmp_path, save_freq=1)

    with pytest.raises(KeyError):
        crashing = callbacks.LambdaCallback(on_train_batch_begin=crash)
        fitted(two_outputs(), callbacks=[backup(), crashing])
    assert fitted(two_outputs(), callbacks=[backup(), callbacks.LambdaCallback()]) == fitted(
        two_outputs()
    )


def test_saving_keeps_the_options_or_asks_for_the_metric(rng, tmp_path):
    x, y, path = rng.uniform(size=(9, 1)), rng.integers(0, 2, 9), tmp_path / "m.keras"
    model = passing(Input((1,)))
    known = [tm.Recall("binary", threshold=0.8), tm.AUROC("binary", thresholds=3)]
    model.compile("sgd", "mse", metrics=[*known, tm.MetricCollection([tm.R2Score()])])
    model.save(path)
    expected = model.evaluate(x, y, verbose=0, return_dict=True)
    assert kerasish.models.load_model(path).evaluate(x, y, verbose=0, return_dict=True) == expected
    model.compile("sgd", "mse", metrics=[missed := 1 - known[0]])
    model.save(path)
    with pytest.warns(UserWarning, match="not compiled.*'CompositionalMetric' needs an instance"):
        kerasish.models.load_model(path)
    loaded = kerasish.models.load_model(path, {"CompositionalMetric": missed})
    assert_close(measured(loaded, x, y, 9), [1 - expected["binary_recall"]])


def test_a_function_for_regression_is_also_a_loss(rng):
    x, y = rng.uniform(1, 2, (2, 6, 1))
    (model := passing()).compile("sgd", tm.functional.mean_absolute_percentage_error)
    assert_close(model.evaluate(x, y[:, 0], verbose=0), np.abs(x / y - 1).mean())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": tm.MeanSquaredError()}, "keeps a state"),
        ({"metrics": [tm.KLDivergence()]}, "but not KLDivergence"),
        ({"metrics": [tm.functional.kl_divergence]}, "but not KLDivergence"),
        ({"metrics": [tm.MeanMetric()]}, "but not MeanMetric"),
        ({"metrics": [tm.retrieval.RetrievalMAP()]}, "but not RetrievalMAP"),
        ({"metrics": [tm.functional.accuracy]}, "Cannot measure accuracy"),
        ({"metrics": [tm.Accuracy("binary")]}, "no whole number"),
        ({"metrics": [tm.Accuracy("multiclass", num_classes=3)]}, "each of 3 classes"),
        ({"weighted_metrics": [tm.MeanSquaredError()]}, "no weights but 0 and 1"),
    ],
)
def test_what_cannot_be_right_is_refused(settings, message):
    model, x = passing(), np.full((2, 2), 0.5)
    with pytest.raises(ValueError, match=message):
        model.compile("sgd", **{"loss": "mse"} | settings)
        model.evaluate(x, x, sample_weight=x[:, 0], verbose=0)
