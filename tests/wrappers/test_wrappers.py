import pickle

import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, losses, wrappers
from tests.support import assert_close, assert_identical, floats, run_python

pytest.importorskip("sklearn")
from sklearn import base, metrics, model_selection, pipeline, preprocessing
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from kerasish.wrappers.scikit_learn import KerasClassifier, KerasRegressor

QUIET = {"verbose": 0, "epochs": 10}
SOFTMAX = {"activation": "softmax", "loss": "categorical_crossentropy"}


def linear(units=1, activation=None, loss="mse", rate=0.1):
    kerasish.utils.set_random_seed(0)
    model = kerasish.Sequential([layers.Dense(units, activation)])
    model.compile(kerasish.optimizers.Adam(rate), loss)
    return model


def build(X, y, **options):
    return linear(**{"units": y.shape[1]} | options)


def classifier(**options):
    return wrappers.SKLearnClassifier(build, model_kwargs=options or SOFTMAX, fit_kwargs=QUIET)


def blobs(rng, labels):
    indices = rng.permutation(60) % len(labels)
    return floats(rng, 60, 3) * 0.3 + 3 * np.eye(3)[indices], np.array(labels)[indices]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", wrappers.__all__)
def test_scikit_learns_own_checks(name):
    options = {"rate": 0.3} | (SOFTMAX if name == "SKLearnClassifier" else {})
    quick = {"verbose": 0, "batch_size": 64, "epochs": 1 if name == "SKLearnTransformer" else 5}
    estimator = getattr(wrappers, name)(build, model_kwargs=options, fit_kwargs=quick)
    reason = "repeating a row changes the batches, and weighting it does not"
    excused = {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}
    results = check_estimator(estimator, expected_failed_checks=excused, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("name", ["SKLearnClassifier", "SKLearnRegressor", "SKLearnTransformer"])
def test_the_numbers_are_those_of_keras(keras, rng, name):
    X, y = blobs(rng, list("cab") if name == "SKLearnClassifier" else [0.5, 1.5, 4.0])

    def run(library):
        def make(X, y, loss, activation=None):
            dense = library.layers.Dense(y.shape[1], activation, kernel_initializer="zeros")
            model = library.Sequential([library.Input(X.shape[1:]), dense])
            model.compile("sgd", loss)
            return model

        options = SOFTMAX if name == "SKLearnClassifier" else {"loss": "mse"}
        estimator = getattr(library.wrappers, name)(make, model_kwargs=options)
        estimator.fit(X, y, epochs=2, shuffle=False, verbose=0)
        methods = ["transform"] if "Trans" in name else ["predict", "decision_function"]
        return [getattr(estimator, m)(X) for m in methods if hasattr(estimator, m)]

    assert_close(run(kerasish), run(keras))


HEADS = {
    "one-hot": (2, "softmax", "categorical_crossentropy"),
    "sparse": (2, "softmax", "sparse_categorical_crossentropy"),
    "sigmoid": (1, "sigmoid", "binary_crossentropy"),
    "two sigmoids": (2, "sigmoid", "binary_crossentropy"),
    "logit": (1, None, losses.BinaryCrossentropy(from_logits=True)),
    "logits": (2, None, losses.SparseCategoricalCrossentropy(from_logits=True, name="mine")),
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("is_old", [False, True])
def test_labels_are_encoded_for_the_models_head(rng, head, is_old):
    X, y = blobs(rng, ["spam", "ham"])
    options = dict(zip(("units", "activation", "loss"), HEADS[head], strict=True))
    estimator = KerasClassifier(linear, **options, **QUIET) if is_old else classifier(**options)
    assert estimator.fit(X, y, validation_data=(X[:9], y[:9])) is estimator
    assert estimator.predict(X).tolist() == y.tolist() and estimator.score(X, y) == 1
    probabilities = estimator.predict_proba(X)
    assert_identical(estimator.classes_[probabilities.argmax(1)], y)
    assert probabilities.max(1).min() > 0.5 and probabilities.max() <= 1
    assert metrics.get_scorer("roc_auc")(estimator, X, y) == 1
    assert estimator.history_.history["val_loss"][-1] < 0.2


def test_margins_decide_at_zero_and_are_no_probabilities(rng):
    X, y = blobs(rng, [3, 7])
    estimator = classifier(units=1, loss="hinge").fit(X, y)
    assert_close(estimator.decision_function(X), estimator.model_.predict(X, verbose=0)[:, 0])
    with pytest.raises(ValueError, match="not probabilities"):
        estimator.predict_proba(X)


def test_class_weights_go_by_label(rng):
    X, y = blobs(rng, [1, 2])
    by_class = classifier().fit(X, y, class_weight={1: 5.0, 2: 1.0})
    by_row = classifier().fit(X, y, sample_weight=np.where(y == 1, 5.0, 1.0))
    assert_close(by_class.predict_proba(X), by_row.predict_proba(X))
    assert not np.allclose(by_row.predict_proba(X), classifier().fit(X, y).predict_proba(X))


def test_searches_in_two_processes_over_the_build_functions_arguments(rng):
    def old(rate, units=3):  # Local, so that the workers get it by value, as from a script.
        model = kerasish.Sequential([layers.Dense(units, "softmax")])
        model.compile(kerasish.optimizers.Adam(rate), "categorical_crossentropy")
        return model

    new = wrappers.SKLearnClassifier(
        lambda X, y, rate: old(rate, y.shape[1]), fit_kwargs={"verbose": 0}
    )
    X, y = blobs(rng, list("abc"))
    for estimator, rate, epochs in (
        (KerasClassifier(old, verbose=0), "net__rate", "net__epochs"),
        (new, "net__model_kwargs__rate", "net__fit_kwargs__epochs"),
    ):
        steps = pipeline.Pipeline([("scale", preprocessing.StandardScaler()), ("net", estimator)])
        search = model_selection.GridSearchCV(
            steps, {rate: [0.0, 0.2], epochs: [1, 20]}, cv=2, n_jobs=2, scoring="neg_log_loss",
            error_score="raise",
        ).fit(X, y)  # fmt: skip
        assert search.best_params_ == {rate: 0.2, epochs: 20}
        assert search.best_estimator_.score(X, y) == 1
    assert new.model_kwargs is None and new.fit_kwargs == {"verbose": 0}


def test_a_given_model_is_left_alone_and_keeps_what_cannot_be_learnt(rng):
    X, y = floats(rng, 40, 3) + 5, floats(rng, 40)
    scale, frozen, head = layers.Normalization(), layers.Dense(2, trainable=False), layers.Dense(1)
    scale.adapt(X)
    model = kerasish.Sequential([scale, frozen, head])
    model.compile(kerasish.optimizers.SGD(1e-9), lambda y, p: (y - p) ** 2, metrics=["mae"])
    model.fit(X, y, verbose=0)
    before = model.get_weights()
    estimator = base.clone(wrappers.SKLearnRegressor(model, fit_kwargs={"verbose": 0})).fit(X, y)
    assert_identical(model.get_weights(), before)
    assert_identical(estimator.model_.get_weights()[:-2], before[:-2])
    assert not np.allclose(estimator.model_.get_weights()[-2], before[-2], atol=1e-3)
    assert int(estimator.model_.optimizer.iterations) == 2 and "mae" in estimator.history_.history


@pytest.mark.parametrize("frozen", [False, True])
def test_a_given_models_batch_statistics_start_anew_unless_they_are_frozen(rng, frozen):
    X, y = floats(rng, 8, 3) + 5, floats(rng, 8)
    ours, torchs = layers.BatchNormalization(), layers.TorchModuleWrapper(torch.nn.BatchNorm1d(3))
    model = kerasish.Sequential([ours, torchs, layers.Dense(1)])
    model.compile("sgd", "mse")
    model(X)
    new = model.get_weights()[:-2]
    model.fit(X, y, verbose=0)
    ours.trainable = torchs.trainable = not frozen
    copy = wrappers.SKLearnRegressor(model).fit(X, y, epochs=0).model_
    assert_identical(copy.get_weights()[:-2], model.get_weights()[:-2] if frozen else new)


def test_a_warm_start_goes_on_with_the_classes_that_it_knows(rng):
    X, y = blobs(rng, list("abc"))
    estimator = classifier().set_params(warm_start=True).fit(X, y, epochs=1)
    estimator.fit(X[y != "a"], y[y != "a"], epochs=1)
    assert int(estimator.model_.optimizer.iterations) == 4 and len(estimator.classes_) == 3
    assert estimator.fit_kwargs == {"verbose": 0, "epochs": 10}
    with pytest.raises(ValueError, match="label='z'"):
        estimator.fit(X, np.where(y == "a", "z", y))
    model = linear()
    assert wrappers.SKLearnRegressor(model, True).fit(X, X[:, 0], verbose=0).model_ is model


def test_texts_and_images_go_in(rng):
    def of_texts(X, y):
        words = layers.TextVectorization(output_mode="multi_hot")
        words.adapt(X)
        model = kerasish.Sequential([words, layers.Dense(2, "softmax")])
        model.compile(kerasish.optimizers.Adam(0.3), "categorical_crossentropy")
        return model

    texts, y = ["good film", "bad film", "good plot", "bad plot"], [1, 0, 1, 0]
    assert wrappers.SKLearnClassifier(of_texts).fit(texts, y, **QUIET).predict(["bad"]) == [0]
    images = floats(rng, 6, 4, 4, 2)
    coder = wrappers.SKLearnTransformer(lambda X, y: linear(2), fit_kwargs=QUIET)
    assert coder.fit_transform(images).shape == images.shape


def test_keras_2_scripts(rng):
    X, y = blobs(rng, [0, 1, 2])
    estimator = KerasClassifier(build_fn=linear, units=3, nb_epoch=12, verbose=0, **SOFTMAX)
    history = estimator.fit(X, np.eye(3)[y], batch_size=20)
    assert len(history.history["loss"]) == 12 and int(estimator.model.optimizer.iterations) == 36
    assert estimator.score(X, np.eye(3)[y]) == estimator.score(X, y) == 1
    assert "units=3" in repr(estimator) and "units=3" in repr(pipeline.make_pipeline(estimator))
    assert_identical(pickle.loads(pickle.dumps(estimator)).predict(X), y)

    several = KerasClassifier(linear, units=3, activation="sigmoid", loss="bce", **QUIET).fit(
        X, X > 0
    )
    assert several.score(X, X > 0) == pytest.approx(
        np.mean((several.predict_proba(X) > 0.5) == (X > 0))
    )

    class Own(KerasRegressor):
        def __call__(self, rate):
            return linear(rate=rate)

    regressor = base.clone(Own(rate=0.05, **QUIET)).fit(X, y)
    assert regressor.predict(X).shape == (60,) and regressor.predict(X[:1]).shape == (1,)
    wanted = -metrics.mean_squared_error(y, regressor.predict(X))
    assert regressor.score(X, y) == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda X, y: KerasClassifier(linear, unit=3), ValueError, "Did you mean 'units'"),
        (lambda X, y: KerasClassifier(linear).set_params(epoch=3), ValueError, "mean 'epochs'"),
        (lambda X, y: KerasClassifier(linear()), ValueError, "uncalled"),
        (lambda X, y: KerasClassifier(linear).predict(X), NotFittedError, "fit"),
        (lambda X, y: KerasRegressor(lambda: None).fit(X, y), ValueError, "return model"),
        (lambda X, y: KerasRegressor(kerasish.Sequential).fit(X, y), ValueError, "uncompiled"),
        (lambda X, y: classifier(units=1).fit(X, y), ValueError, "each of the 3 classes"),
        (lambda X, y: classifier().fit(X, y, validation_data=(X, y + 1)), ValueError, "label=3"),
        (lambda X, y: classifier().fit(X, y, class_weight="balanced"), ValueError, "class_weight"),
        (lambda X, y: classifier().set_params(units=3), ValueError, "Invalid parameter"),
        (lambda X, y: classifier().set_params(model=linear()).fit(X, y), ValueError, "model_kw"),
        (lambda X, y: wrappers.SKLearnRegressor("m").fit(X, y), ValueError, "builds one"),
        (
            lambda X, y: wrappers.SKLearnRegressor(build).fit(X, y, verbose=0).predict(X[:, :2]),
            ValueError,
            "2 features",
        ),
    ],
)
def test_mistakes(rng, attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(*blobs(rng, [0, 1, 2]))


def test_scikit_learn_is_needed_only_for_an_estimator():
    code = """
        import sys
        sys.modules["sklearn"] = None
        import kerasish.wrappers
        print("imported")
        kerasish.wrappers.SKLearnRegressor
    """
    done = run_python(code, check=False)
    assert done.stdout == "imported\n" and "kerasish[sklearn]" in done.stderr
