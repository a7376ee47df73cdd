"""Every metric against Keras, and the rules that they all keep."""

import inspect
import json

import numpy as np
import pytest

import kerasish
from kerasish import layers, losses, metrics, ops
from tests.losses import samples
from tests.losses.samples import binary, distributions, indices, one_hot, positive, real, sparse
from tests.support import assert_close, floats, to_array


def values(rng, shape):
    return (floats(rng, *shape),)


CUTS = {"thresholds": [None, 0.3, [0.6, 0.1, 0.35]]}
HITS = {**CUTS, "top_k": [None, 2], "class_id": [None, 1]}
SWEEP = {"num_thresholds": [200, 7, 1], "class_id": [None, 1]}
ENTROPY = {"from_logits": [False, True], "label_smoothing": [0.0, 0.2]}
SCORE = {"average": [None, "micro", "macro", "weighted"], "threshold": [None, 0.4]}
CLASSES = {"num_classes": [4], "ignore_class": [None, 1]}
IDS = {"target_class_ids": [[0], [1, 3]]}
AXIS = {"axis": [-1]}
# For each class: its data, and the values to draw its options from.
CASES = {
    "AUC": (
        binary,
        {
            "num_thresholds": [200, 6],
            "curve": ["ROC", "PR", "PRGAIN"],
            "summation_method": ["interpolation", "interpolation", "minoring", "majoring"],
            "thresholds": [None, None, [0.7, 0.2, 0.55]],
            "multi_label": [False, True],
            "label_weights": [None, [1.0, 0.5, 0.0, 2.0]],
            "from_logits": [False, True],
        },
    ),
    "Accuracy": (indices, {}),
    "BinaryAccuracy": (binary, {"threshold": [0.5, 0.2]}),
    "BinaryCrossentropy": (binary, ENTROPY),
    "BinaryIoU": (binary, {"target_class_ids": [[0, 1], [1]], "threshold": [0.5, 0.2]}),
    "CategoricalAccuracy": (one_hot, {}),
    "CategoricalCrossentropy": (one_hot, ENTROPY),
    "CategoricalHinge": (one_hot, {}),
    "ConcordanceCorrelation": (real, AXIS),
    "CosineSimilarity": (real, AXIS),
    "F1Score": (binary, SCORE),
    "FBetaScore": (one_hot, {**SCORE, "beta": [0.5, 2.0]}),
    "FalseNegatives": (binary, CUTS),
    "FalsePositives": (binary, CUTS),
    "Hinge": (binary, {}),
    "IoU": (indices, {**CLASSES, **IDS}),
    "KLDivergence": (distributions, {}),
    "LogCoshError": (real, {}),
    "Mean": (values, {}),
    "MeanAbsoluteError": (real, {}),
    "MeanAbsolutePercentageError": (real, {}),
    "MeanIoU": (sparse, {**CLASSES, "sparse_y_pred": [False]}),
    "MeanSquaredError": (real, {}),
    "MeanSquaredLogarithmicError": (positive, {}),
    "OneHotIoU": (one_hot, {**CLASSES, **IDS}),
    "OneHotMeanIoU": (one_hot, CLASSES),
    "PearsonCorrelation": (real, AXIS),
    "Poisson": (positive, {}),
    "Precision": (binary, HITS),
    "PrecisionAtRecall": (binary, {**SWEEP, "recall": [0.31, 0.83]}),
    "R2Score": (
        real,
        {
            "class_aggregation": ["uniform_average", "variance_weighted_average", None],
            "num_regressors": [0, 2],
        },
    ),
    "Recall": (binary, HITS),
    "RecallAtPrecision": (binary, {**SWEEP, "precision": [0.31, 0.53]}),
    "RootMeanSquaredError": (real, {}),
    "SensitivityAtSpecificity": (binary, {**SWEEP, "specificity": [0.31, 0.83]}),
    "SparseCategoricalAccuracy": (sparse, {}),
    "SparseCategoricalCrossentropy": (sparse, {"from_logits": [False, True]}),
    "SparseTopKCategoricalAccuracy": (sparse, {"k": [1, 2, 3]}),
    "SpecificityAtSensitivity": (binary, {**SWEEP, "sensitivity": [0.31, 0.83]}),
    "SquaredHinge": (binary, {}),
    "Sum": (values, {}),
    "TopKCategoricalAccuracy": (one_hot, {"k": [1, 2, 3]}),
    "TrueNegatives": (binary, CUTS),
    "TruePositives": (binary, CUTS),
}
FUNCTIONS = {
    "binary_accuracy": (binary, {"threshold": 0.3}),
    "categorical_accuracy": (one_hot, {}),
    "concordance_correlation": (real, {"axis": 1}),
    "pearson_correlation": (real, {"axis": 0}),
    "sparse_categorical_accuracy": (sparse, {}),
    "sparse_top_k_categorical_accuracy": (sparse, {"k": 2}),
    "top_k_categorical_accuracy": (one_hot, {"k": 2}),
}
OF_PAIRS = [name for name in CASES if CASES[name][0] is not values]
every_metric = pytest.mark.parametrize("name", CASES)


def make(name, rng):
    return getattr(metrics, name)(**samples.draw(rng, CASES[name][1]))


def identity_model(width, **compile_options):
    model = kerasish.Sequential([kerasish.Input((width,)), layers.Activation("linear")])
    model.compile(loss=lambda y_true, y_pred: ops.sum(y_pred, -1), **compile_options)
    return model


def test_every_public_name_is_enrolled():
    rest = {"Metric", "MeanMetricWrapper", "get", "serialize", "deserialize"}
    others = set(metrics.__all__) - {*CASES, *FUNCTIONS, *rest}
    for name in others:  # The losses' own tests cover these.
        assert getattr(metrics, name) is getattr(losses, name)


@every_metric
def test_results_equal_keras_over_several_batches(keras, backend, rng, name):
    data, choices = CASES[name]
    for attempt in range(max(2, 3 * len(choices))):
        options = samples.draw(rng, choices)
        # Keras counts overlaps in ints by default, and gives those a weight for each position.
        by_position = name.endswith("IoU")
        ours = getattr(metrics, name)(**options)
        theirs = getattr(keras.metrics, name)(**options, dtype="float32")
        for rows in 9, 1, 6:
            batch = data(rng, (rows, 4))
            weights = rng.random(rows, "float32") if attempt % 2 else None
            ours.update_state(*batch, sample_weight=weights)
            if by_position and data is binary and weights is not None:
                weights = np.repeat(weights, 4)
            theirs.update_state(*map(keras.ops.convert_to_tensor, batch), sample_weight=weights)
        assert_close(ours.result(), theirs.result(), 1e-4)
        assert ops.dtype(ours.result()) == "float32"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_equal_keras(keras, backend, rng, name):
    data, options = FUNCTIONS[name]
    for shape in (6, 5), (3, 4, 5):
        pair = data(rng, shape)
        for chosen in {}, options:
            expected = getattr(keras.metrics, name)(*pair, **chosen)
            assert_close(getattr(metrics, name)(*pair, **chosen), expected, 1e-4)


@every_metric
def test_signatures_and_configs_equal_keras(keras, rng, name):
    ours, theirs = (inspect.signature(getattr(m, name)) for m in (metrics, keras.metrics))
    assert list(ours.parameters) == list(theirs.parameters)
    for key in ours.parameters.keys() - {"name"}:
        assert ours.parameters[key].default == theirs.parameters[key].default
    for _ in range(3):
        keras.utils.clear_session(free_memory=False)
        options = samples.draw(rng, CASES[name][1])
        metric, reference = (getattr(m, name)(**options) for m in (metrics, keras.metrics))
        assert metric.name == reference.name
        config = json.loads(json.dumps(metrics.serialize(metric)))
        assert metrics.serialize(metrics.deserialize(config)) == config
        from_keras = keras.metrics.serialize(keras.metrics.deserialize(config))
        batch = CASES[name][0](rng, (12, 4))
        assert_close(metrics.deserialize(from_keras)(*batch), metric(*batch))


@every_metric
def test_a_reset_forgets_everything(backend, rng, name):
    metric, batch = make(name, rng), CASES[name][0](rng, (8, 4))
    assert not to_array(metric.result()).any()
    first = metric(*batch)
    metric(*CASES[name][0](rng, (8, 4)))
    metric.reset_state()
    assert not to_array(metric.result()).any()
    assert_close(metric(*batch), first)


@pytest.mark.parametrize("name", OF_PAIRS)
def test_evaluate_does_not_depend_on_the_batch_size(backend, rng, name):
    metric, (y_true, y_pred) = make(name, rng), CASES[name][0](rng, (23, 4))
    weights, y_pred = rng.random(23, "float32"), y_pred.reshape(23, -1)
    expected = metric(y_true, y_pred, weights)
    model = identity_model(y_pred.shape[1], weighted_metrics=[metric])
    for size in 5, 32:
        logs = model.evaluate(y_pred, y_true, size, 0, weights, return_dict=True)
        assert_close(np.asarray(logs[metric.name]), expected, 1e-4)


@pytest.mark.parametrize("name", OF_PAIRS)
def test_padding_does_not_change_a_result(backend, rng, name):
    metric, (y_true, y_pred) = make(name, rng), CASES[name][0](rng, (3, 5, 4))
    y_pred = y_pred.reshape(3, 5, -1).astype("float32")
    expected = metric(y_true[:, :3], y_pred[:, :3])
    metric.reset_state()
    y_pred[:, 3:] = 0.25 if y_pred.shape[-1] > 1 else -1
    assert_close(metric(y_true, layers.Masking(y_pred[0, -1, 0].item())(y_pred)), expected)


@pytest.mark.parametrize("name", OF_PAIRS)
def test_targets_never_broadcast(backend, rng, name):
    y_true, y_pred = CASES[name][0](rng, (4, 4))
    for targets in y_true[:1], y_true[None]:
        with pytest.raises(ValueError, match="for outputs of shape"):
            make(name, rng)(targets, y_pred)


@pytest.mark.parametrize(
    ("make_metric", "shape"),
    [
        (lambda: metrics.PearsonCorrelation(axis=0), (4, 3)),
        (metrics.CosineSimilarity, (4,)),
        (metrics.KLDivergence, (4,)),
        (lambda: metrics.Precision(top_k=1), (4,)),
        (metrics.BinaryCrossentropy, (4, 3)),
    ],
)
def test_batches_are_not_joined_where_that_would_change_the_result(rng, make_metric, shape):
    metric = make_metric()
    metric(*rng.random((2, *shape), "float32"))
    assert not metric._kerasish_additive


def test_names_give_what_they_give_in_keras(keras):
    for name, cls in keras.src.metrics.ALL_OBJECTS_DICT.items():
        parameters = inspect.signature(cls).parameters.values()
        needs_arguments = any(parameter.default is parameter.empty for parameter in parameters)
        if cls is not keras.Metric and not needs_arguments:
            assert type(metrics.get(name)).__name__ == cls.__name__


def test_log_keys_and_values_equal_keras(keras, rng):
    y_true, y_pred = binary(rng, (16, 4))

    def run(library):
        model = library.Sequential([library.Input((4,)), library.layers.Activation("linear")])
        named = [
            "AUC",
            "auc",
            "MSE",
            "mape",
            "Precision",
            "recall",
            "f1_score",
            "cosine_similarity",
        ]
        given = [library.metrics.huber, library.metrics.hinge, library.losses.cosine_similarity]
        model.compile(loss="mse", metrics=named + given[:2], weighted_metrics=given[2:])
        return model.evaluate(y_pred, y_true, 8, 0, return_dict=True)

    ours, theirs = run(kerasish), run(keras)
    assert len(ours) == len(theirs)
    for key in theirs.keys() - {"cosine_similarity", "cosine_similarity_1"}:
        assert_close(np.asarray(ours[key]), theirs[key], 1e-4)


def test_a_wrapped_function_keeps_its_options_through_a_config(backend, rng):
    pair = real(rng, (5, 3))
    for function, options in (losses.huber, {"delta": 0.2}), (losses.cosine_similarity, {}):
        metric = metrics.MeanMetricWrapper(function, **options)
        again = metrics.deserialize(json.loads(json.dumps(metrics.serialize(metric))))
        assert_close(again(*pair), ops.mean(function(*pair, **options)))


def test_auc_is_the_chance_that_a_positive_outranks_a_negative(backend, rng):
    labels = rng.integers(2, size=300)
    scores = (rng.integers(8, size=300) + 2 * labels + 0.5) / 10
    gaps = scores[labels == 1, None] - scores[labels == 0]
    assert_close(metrics.AUC()(labels, scores), np.mean((np.sign(gaps) + 1) / 2))
    assert_close(metrics.AUC()([0, 1], [0.0, 1.0]), 1)


def test_thresholds_are_listed_as_in_keras(keras):
    for name, options in ("Precision", {}), ("AUC", {"thresholds": [0.6, 0.2]}):
        ours, theirs = (getattr(m, name)(**options) for m in (metrics, keras.metrics))
        assert ours.thresholds == pytest.approx(theirs.thresholds)
        assert ours.get_config()["thresholds"] == theirs.get_config()["thresholds"]


def test_a_score_on_the_threshold_is_negative(backend):
    assert_close(metrics.TruePositives([0.0, 0.3, 1.0])([1, 1, 1], [0.0, 0.3, 1.0]), [2, 1, 0])


def test_r2_bears_a_large_mean_and_a_constant_target(backend):
    targets = np.float32([[1e5], [1e5 + 1], [1e5 + 2]])
    assert_close(metrics.R2Score()(targets, targets + 0.5), 1 - 0.75 / 2)
    constant = np.full((7, 2), 0.1, "float32")
    assert_close(metrics.R2Score(None)(constant, constant + np.float32([0, 1])), [1, 0])


def test_top_k_of_sorted_ids_and_of_ties(backend):
    by_ids = metrics.SparseTopKCategoricalAccuracy(2, from_sorted_ids=True)
    assert_close(by_ids([70, 5], [[9, 70, 5], [9, 70, 5]]), 0.5)
    scores = [[0.4, 0.4, 0.2], [0.1, np.nan, 0.2]]
    assert_close(metrics.sparse_top_k_categorical_accuracy([1, 1], scores, k=1), [1, 0])


def test_a_class_outside_the_range_can_be_ignored(backend):
    assert_close(metrics.MeanIoU(2, ignore_class=255)([0, 1, 255], [0, 0, 1]), 0.25)
    entropy = metrics.SparseCategoricalCrossentropy(ignore_class=-1)
    assert_close(entropy([1, -1], [[0.5, 0.5], [0.9, 0.1]]), np.log(2))


def test_counts_go_on_past_the_precision_of_float32(backend):
    mean = metrics.Mean()
    mean.update_state(0.0, 2.0**24)
    mean.update_state(1.0)
    assert float(mean.count) == 2**24 + 1


def test_cross_entropy_comes_from_saturated_logits(backend):
    assert_close(metrics.BinaryCrossentropy()([[0.0]], ops.sigmoid([[200.0]])), 200)
    assert_close(metrics.SparseCategoricalCrossentropy()([1], ops.softmax([[200.0, 0.0]])), 200)


@pytest.mark.parametrize(
    "name",
    [
        "SparseCategoricalAccuracy",
        "SparseCategoricalCrossentropy",
        "SparseTopKCategoricalAccuracy",
        "MeanIoU",
    ],
)
@pytest.mark.parametrize("label", [4, -1, 0.5])
def test_bad_sparse_labels_are_shown(backend, rng, name, label):
    with pytest.raises(ValueError, match=f"got the label {label}, expected"):
        make(name, rng)([0, label], sparse(rng, (2, 4))[1])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: metrics.MeanIoU(2)([0, 1], [0.2, 0.9]), "prediction 0.2.*use BinaryIoU"),
        (lambda: metrics.MeanIoU(2)([0, 1], [[1, 0], [0, 1]]), "sparse_y_pred=False"),
        (lambda: metrics.IoU(3, [3]), "ints from 0 to 2"),
        (lambda: metrics.Precision(1.5), "thresholds=1.5"),
        (lambda: metrics.Recall(class_id=2)([[0, 1]], [[0.1, 0.2]]), "class_id=2"),
        (lambda: metrics.F1Score()([0, 1], [[0.1, 0.9], [0.8, 0.2]]), "Give one-hot targets"),
        (lambda: metrics.F1Score("binary"), "average='binary'"),
        (lambda: metrics.AUC(curve="DET"), "curve='DET'"),
        (lambda: metrics.AUC(num_labels=2), "multi_label=True"),
        (lambda: metrics.AUC(multi_label=True, num_labels=3)([[1]], [[0.5]]), "1 columns"),
        (lambda: metrics.AUC(label_weights=[1, 2])([[1]], [[0.5]]), "label_weights"),
        (lambda: metrics.PrecisionAtRecall(80), "recall=80"),
        (lambda: metrics.TopKCategoricalAccuracy(0), "k=0"),
        (lambda: metrics.Mean()([1.0, 2.0], [1, 2, 3]), "sample_weight of shape"),
    ],
)
def test_bad_arguments_are_refused(act, message):
    with pytest.raises(ValueError, match=message):
        act()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: metrics.AUC()([0, 1], [-2.0, 3.0]), "from_logits=True"),
        (lambda: metrics.F1Score()([[1]], [[0.2]]), "Pass threshold=0.5"),
        (lambda: metrics.ConcordanceCorrelation()([[1], [2]], [[1], [3]]), "pass axis=0"),
    ],
)
def test_outputs_that_a_metric_cannot_measure_are_refused(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_r2_says_when_it_has_too_few_samples_to_adjust():
    with pytest.warns(UserWarning, match="at least 3 samples"):
        metrics.R2Score(num_regressors=1)([1, 2], [1, 3])
