"""Every loss against Keras, and the rules that they all keep."""

import inspect
import json

import numpy as np
import pytest

import kerasish
from kerasish import Variable, layers, losses, ops
from kerasish.backend.selection import kernels
from tests.losses import samples
from tests.losses.samples import binary, distributions, one_hot, positive, real, signed, sparse
from tests.support import assert_close, floats, to_array

ENTROPY = {"from_logits": [False, True], "label_smoothing": [0.0, 0.2], "axis": [-1, -1, 1]}
REGIONS = {"axis": [None, -1, (1, 2)]}
# For each class: its function, its data, and the values to draw its options from.
CASES = {
    "BinaryCrossentropy": ("binary_crossentropy", binary, ENTROPY),
    "BinaryFocalCrossentropy": (
        "binary_focal_crossentropy",
        binary,
        {**ENTROPY, "apply_class_balancing": [False, True], "alpha": [0.3], "gamma": [0.5, 2.0]},
    ),
    "CategoricalCrossentropy": ("categorical_crossentropy", one_hot, ENTROPY),
    "CategoricalFocalCrossentropy": (
        "categorical_focal_crossentropy",
        one_hot,
        {**ENTROPY, "axis": [-1], "alpha": [0.4, [0.1, 0.2, 0.3, 0.4]], "gamma": [0.0, 1.5]},
    ),
    "CategoricalGeneralizedCrossEntropy": (
        "categorical_generalized_cross_entropy",
        sparse,
        {"q": [0.2, 0.7]},
    ),
    "CategoricalHinge": ("categorical_hinge", one_hot, {}),
    "CosineSimilarity": ("cosine_similarity", real, {"axis": [-1, 1]}),
    "Dice": ("dice", binary, REGIONS),
    "Hinge": ("hinge", binary, {}),
    "Huber": ("huber", real, {"delta": [0.3, 1.5]}),
    "KLDivergence": ("kl_divergence", distributions, {}),
    "LogCosh": ("log_cosh", real, {}),
    "MeanAbsoluteError": ("mean_absolute_error", real, {}),
    "MeanAbsolutePercentageError": ("mean_absolute_percentage_error", real, {}),
    "MeanSquaredError": ("mean_squared_error", real, {}),
    "MeanSquaredLogarithmicError": ("mean_squared_logarithmic_error", real, {}),
    "Poisson": ("poisson", positive, {}),
    "SparseCategoricalCrossentropy": (
        "sparse_categorical_crossentropy",
        sparse,
        {**ENTROPY, "axis": [-1], "ignore_class": [None, 2]},
    ),
    "SparseCategoricalFocalCrossentropy": (
        "sparse_categorical_focal_crossentropy",
        sparse,
        {
            "alpha": [0.4, [0.1, 0.2, 0.3, 0.4]],
            "gamma": [0.0, 1.5],
            "from_logits": [False, True],
            "ignore_class": [None, 2],
        },
    ),
    "SquaredHinge": ("squared_hinge", signed, {}),
    "Tversky": ("tversky", binary, {**REGIONS, "alpha": [0.2, 0.5], "beta": [0.9]}),
}
SHORT_NAMES = {
    "mean_squared_error": "mse MSE",
    "mean_absolute_error": "mae MAE",
    "mean_absolute_percentage_error": "mape MAPE",
    "mean_squared_logarithmic_error": "msle MSLE",
    "kl_divergence": "kld KLD kullback_leibler_divergence",
    "log_cosh": "logcosh",
}
REDUCTIONS = ["sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None]
every_loss = pytest.mark.parametrize("name", CASES)


def test_every_public_name_is_enrolled():
    functions = {function for function, _, _ in CASES.values()}
    short = set(" ".join(SHORT_NAMES.values()).split())
    rest = {"CTC", "ctc", "Loss", "TorchLoss", "Reduction", "get", "serialize", "deserialize"}
    assert set(losses.__all__) == {*CASES, *functions, *short, *rest, "Circle", "circle"}


@pytest.mark.parametrize("options", [{}, {"gamma": 5.0, "margin": 0.2, "remove_diagonal": False}])
def test_circle_equals_keras(keras, rng, options):
    labels, vectors = np.array([0, 0, 1, 1, 1, 2]), floats(rng, 6, 4)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for reduction in REDUCTIONS:
        ours, theirs = (m.Circle(reduction=reduction, **options) for m in (losses, keras.losses))
        assert ours.get_config() == theirs.get_config() | {"dtype": "float32"}
        for weights in None, rng.random(6, "float32"):
            assert_close(ours(labels, vectors, weights), theirs(labels, vectors, weights), 1e-4)
    arguments = labels[:2], vectors[:2], labels, vectors
    assert_close(losses.circle(*arguments, **options), keras.losses.circle(*arguments, **options))
    with kerasish.GradientTape() as tape:
        loss = losses.Circle(**options)(labels, outputs := Variable(vectors))
    keras.losses.Circle(**options)(labels, reference := keras.Variable(vectors)).backward()
    assert_close(tape.gradient(loss, outputs), reference.value.grad, 1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_dtype_is_that_of_the_result(rng, dtype):
    assert ops.dtype(losses.MeanSquaredError(dtype=dtype)(*real(rng, (3, 2)))) == dtype


@every_loss
def test_values_equal_keras(keras, backend, rng, name):
    function, data, choices = CASES[name]
    for reduction in REDUCTIONS * 2:
        options = samples.draw(rng, choices)
        shape = (5, 3, 4) if options.get("axis") == (1, 2) or rng.random() < 0.5 else (5, 4)
        y_true, y_pred = data(rng, shape)
        tensors = [keras.ops.convert_to_tensor(y) for y in (y_true, y_pred)]
        values = getattr(keras.losses, function)(*tensors, **options)
        assert_close(getattr(losses, function)(y_true, y_pred, **options), values, 1e-4)
        ours, theirs = (
            getattr(module, name)(reduction=reduction, **options)
            for module in (losses, keras.losses)
        )
        for weights in None, rng.random(tuple(values.shape), "float32"):
            assert_close(ours(y_true, y_pred, weights), theirs(y_true, y_pred, weights), 1e-4)


@every_loss
def test_gradients_equal_keras(keras, rng, name):
    _, data, choices = CASES[name]
    for options in {}, samples.draw(rng, choices):
        y_true, y_pred = data(rng, (5, 3, 4))
        outputs, reference = Variable(y_pred), keras.Variable(y_pred)
        with kerasish.GradientTape() as tape:
            loss = getattr(losses, name)(**options)(y_true, outputs)
        getattr(keras.losses, name)(**options)(y_true, reference).backward()
        assert_close(tape.gradient(loss, outputs), reference.value.grad, 1e-4)


@every_loss
def test_signatures_and_configs_equal_keras(keras, rng, name):
    function, _, choices = CASES[name]
    for member in name, function:
        ours, theirs = (inspect.signature(getattr(m, member)) for m in (losses, keras.losses))
        assert list(ours.parameters) == list(theirs.parameters)
        for key in ours.parameters.keys() - {"name", "q"}:
            assert ours.parameters[key].default == theirs.parameters[key].default
    for options in {}, samples.draw(rng, choices) | {"reduction": "sum", "name": "mine"}:
        loss, reference = (getattr(m, name)(**options) for m in (losses, keras.losses))
        assert loss.get_config() == reference.get_config() | {"dtype": "float32"}
        config = json.loads(json.dumps(losses.serialize(loss)))
        assert keras.losses.deserialize(config).name == loss.name
        assert losses.serialize(losses.deserialize(config)) == config
        assert (
            losses.deserialize(keras.losses.serialize(reference)).get_config() == loss.get_config()
        )


def test_names_give_what_they_give_in_keras(keras):
    for name, member in keras.src.losses.ALL_OBJECTS_DICT.items():
        if hasattr(losses, member.__name__) and name != "Loss":
            found = losses.get(name)
            assert getattr(found, "__name__", type(found).__name__) == member.__name__
    for full, short in SHORT_NAMES.items():
        for name in short.split():
            assert losses.get(name) is getattr(losses, name) is getattr(losses, full)
    with pytest.raises(ValueError, match="Did you mean 'huber'"):
        losses.get("hubber")


@every_loss
def test_targets_never_broadcast(backend, rng, name):
    function, data, _ = CASES[name]
    y_true, y_pred = data(rng, (4, 4))
    wrong = [y_true[:1], y_true[None]] + ([] if data is sparse else [y_true[0], y_true[:, :1]])
    for loss in getattr(losses, name)(), getattr(losses, function):
        for targets in wrong:
            with pytest.raises(ValueError, match=r"for outputs of shape \(4, 4\), expected"):
                loss(targets, y_pred)


@pytest.mark.parametrize("name", [n for n in CASES if CASES[n][1] in (real, binary, signed)])
def test_a_trailing_axis_of_size_one_is_aligned(backend, rng, name):
    y_true, y_pred = CASES[name][1](rng, (6, 1))
    loss = getattr(losses, name)()
    assert_close(loss(y_true[:, 0], y_pred), loss(y_true, y_pred))
    assert_close(loss(y_true, y_pred[:, 0]), loss(y_true, y_pred))


@every_loss
def test_padding_does_not_change_a_loss(backend, rng, name):
    y_true, y_pred = CASES[name][1](rng, (2, 5, 4))
    y_pred[:, 3:] = 0
    loss = getattr(losses, name)()
    assert_close(loss(y_true, layers.Masking()(y_pred)), loss(y_true[:, :3], y_pred[:, :3]))


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("Dice", "Tversky")])
def test_evaluate_gives_the_mean_over_samples(backend, rng, name):
    function, data, _ = CASES[name]
    (y_true, y_pred), weights = data(rng, (11, 4)), rng.random(11, "float32")
    model = kerasish.Sequential([kerasish.Input((4,)), layers.Activation("linear")])
    model.compile(loss=function)
    expected = np.mean(to_array(getattr(losses, function)(y_true, y_pred)) * weights)
    found = model.evaluate(y_pred, y_true, sample_weight=weights, batch_size=4, verbose=0)
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "activation", "target", "scale"),
    [
        ("BinaryCrossentropy", ops.sigmoid, [[0.0, 1.0]], 1),
        ("BinaryFocalCrossentropy", ops.sigmoid, [[0.0, 1.0]], 1),
        ("CategoricalCrossentropy", ops.softmax, [[0.0, 1.0]], 2),
        ("CategoricalFocalCrossentropy", ops.softmax, [[0.0, 1.0]], 0.5),
        ("SparseCategoricalCrossentropy", ops.softmax, [1], 2),
    ],
)
@pytest.mark.parametrize("weights", [None, [1.0]])
@pytest.mark.parametrize("from_logits", [False, True])
def test_saturated_outputs_keep_their_loss_and_gradient(
    name, activation, target, scale, weights, from_logits
):
    logits, loss = Variable([[200.0, -200.0]]), getattr(losses, name)(from_logits=from_logits)
    with kerasish.GradientTape() as tape:
        value = loss(target, logits if from_logits else activation(logits), weights)
    assert_close(value, 200 * scale)
    assert_close(tape.gradient(value, logits), [[scale / 2, -scale / 2]])


@pytest.mark.parametrize("name", ["BinaryFocalCrossentropy", "CategoricalFocalCrossentropy"])
def test_a_perfect_prediction_has_a_finite_focal_gradient(name):
    logits = Variable([[200.0, -200.0]])
    with kerasish.GradientTape() as tape:
        value = getattr(losses, name)(gamma=0.5, from_logits=True)([[1.0, 0.0]], logits)
    assert_close(tape.gradient(value, logits), [[0.0, 0.0]])


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], "the label 3, expected 0 <= label < 3"),
        ([-1, 0], "the label -1,"),
        ([0.0, 1.5], "the label 1.5, expected a whole number"),
        ([[0, 1, 0], [1, 0, 0]], "For one-hot targets"),
    ],
)
def test_bad_sparse_labels_are_shown(backend, rng, reduction, labels, message):
    loss = losses.SparseCategoricalCrossentropy(from_logits=True, reduction=reduction)
    with pytest.raises(ValueError, match=message):
        loss(labels, floats(rng, 2, 3))


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("BinaryCrossentropy", 1),
        ("SparseCategoricalCrossentropy", 2),  # torch records its one call as two.
        ("MeanSquaredError", 3),
        ("MeanAbsoluteError", 3),
    ],
)
def test_the_common_losses_record_few_operations(rng, name, most):
    y_true, y_pred = CASES[name][1](rng, (5, 4))
    loss = getattr(losses, name)(**{"from_logits": True} if "entropy" in name else {})
    outputs = Variable(y_pred)
    before = kernels.history_clock()
    loss(y_true, outputs.value)
    assert 0 < kernels.history_clock() - before <= most


def test_classes_may_be_on_another_axis(backend, rng):
    labels, outputs = sparse(rng, (2, 5, 3))
    moved, targets, alpha = np.moveaxis(outputs, -1, 1), np.eye(3)[labels], [0.2, 0.3, 0.5]
    expected = losses.sparse_categorical_crossentropy(labels, outputs)
    for given in labels, labels[:, None]:
        assert_close(losses.sparse_categorical_crossentropy(given, moved, axis=1), expected)
    assert_close(
        losses.categorical_focal_crossentropy(np.moveaxis(targets, -1, 1), moved, alpha, axis=1),
        losses.categorical_focal_crossentropy(targets, outputs, alpha),
    )


LABELS = np.array([[1, 3, 3], [2, 0, 0], [4, 1, 0]])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_ctc_equals_keras(keras, backend, rng, reduction):
    logits, weights = floats(rng, 3, 7, 5), rng.random(3, "float32")
    loss, reference = losses.CTC(reduction), keras.losses.CTC(reduction)
    assert loss.get_config() == reference.get_config() | {"dtype": "float32"}
    assert_close(loss(LABELS, logits, weights), reference(LABELS, logits, weights), 1e-4)


def test_ctc_skips_masked_frames_and_sees_through_a_softmax(backend, rng):
    logits = floats(rng, 3, 7, 5)
    expected = losses.get("ctc")(LABELS, logits)
    padded = layers.Masking()(np.insert(logits, [0, 4, 7], 0, axis=1))
    assert_close(losses.CTC(None)(LABELS, padded), expected)
    assert_close(losses.ctc(LABELS, ops.softmax(logits)), expected)


def test_ctc_refuses_bad_labels(rng):
    for labels, message in ([[0, 1]], "a 0 before"), ([[5, 0]], "label 5"), ([1], "shape"):
        with pytest.raises(ValueError, match=message):
            losses.ctc(labels, floats(rng, 1, 7, 5))


def test_hinge_reads_each_target_by_itself(backend):
    assert_close(losses.hinge([[0.0], [-1.0], [1.0]], [[0.5]] * 3), [1.5, 1.5, 0.5])


def test_outputs_of_the_wrong_kind_are_noticed(backend):
    with pytest.raises(ValueError, match="outputs outside 0 to 1"):
        losses.binary_focal_crossentropy([[1.0]], [[3.0]])
    with pytest.warns(UserWarning, match="from_logits=True, but the output comes from a softmax"):
        losses.CategoricalFocalCrossentropy(from_logits=True)([[0, 1]], ops.softmax([[1.0, 2.0]]))


def test_a_subclass_of_a_built_in_loss_is_respected(backend):
    class Doubled(losses.MeanSquaredError):
        def call(self, y_true, y_pred):
            return 2 * super().call(y_true, y_pred)

    assert_close(Doubled()([[1.0]], [[4.0]]), 18)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.Huber(0), "delta=0"),
        (lambda: losses.Hinge("average"), "reduction='average'"),
        (lambda: losses.BinaryFocalCrossentropy(gamma=-1), "gamma=-1"),
        (lambda: losses.CategoricalCrossentropy(label_smoothing=10), "label_smoothing=10"),
        (
            lambda: losses.CategoricalFocalCrossentropy([1, 2, 3])([[0, 1]], [[0.5, 0.5]]),
            "each of 2",
        ),
        (lambda: losses.Poisson()([[1], [2]], [[1.0], [2.0]], [1, 2, 3]), "sample_weight of shape"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
