"""The estimators on frames."""

import pickle

import numpy as np
import pytest

import kerasish
from kerasish import layers, wrappers
from tests.support import assert_close, floats
from tests.wrappers.test_wrappers import QUIET, SOFTMAX, blobs, build, classifier, linear

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
from sklearn import model_selection, pipeline, preprocessing  # noqa: E402

from kerasish.wrappers.scikit_learn import KerasClassifier, KerasRegressor  # noqa: E402

LIBRARIES = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
ESTIMATORS = {
    "classifier": classifier,
    "regressor": lambda: wrappers.SKLearnRegressor(build, fit_kwargs=QUIET),
    "transformer": lambda: wrappers.SKLearnTransformer(build, fit_kwargs=QUIET),
    "old classifier": lambda: KerasClassifier(linear, units=2, **SOFTMAX, **QUIET),
    "old regressor": lambda: KerasRegressor(linear, **QUIET),
}


def named(make, X, names="abc"):
    return make({name: X[:, "abc".index(name)] for name in names})


@LIBRARIES
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_columns_are_matched_by_name(rng, make, kind):
    X, y = blobs(rng, [0, 1])

    def run(first, other, y):
        estimator = ESTIMATORS[kind]().fit(first, y, epochs=1, validation_data=(other, y))
        estimator = pickle.loads(pickle.dumps(estimator))
        use = getattr(estimator, "predict", None) or estimator.transform
        if first is not X:
            with pytest.raises(ValueError, match="no column 'c'"):
                use(named(make, X, "ab"))
        return use(other), estimator.history_.history

    assert_close(run(named(make, X), named(make, X, "cab"), make({"y": y})["y"]), run(X, X, y))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_rows_whose_labels_disagree_are_never_paired(rng, kind):
    X, y = blobs(rng, [0, 1])
    X, y, estimator = pd.DataFrame(X), pd.Series(y), ESTIMATORS[kind]()
    uses = [
        lambda: estimator.fit(X, y[::-1]),
        lambda: estimator.fit(X, y, sample_weight=y[::-1]),
        lambda: estimator.fit(X, y, validation_data=(X, y[::-1])),
        lambda: estimator.fit(X, y, epochs=1).score(X, y[::-1]),
    ]
    for use in uses[: 3 if kind == "transformer" else 4]:
        with pytest.raises(ValueError, match="indexes .* disagree"):
            use()


def test_the_columns_of_targets_are_matched_too(rng):
    X = floats(rng, 20, 3)
    y, backwards = named(pl.DataFrame, X, "ab"), named(pd.DataFrame, X, "ba")
    estimator = ESTIMATORS["regressor"]().fit(X, y, validation_data=(X, backwards))
    assert estimator.score(X, backwards) == estimator.score(X, X[:, :2])
    expected = estimator.model_.evaluate(X, X[:, :2], verbose=0)
    assert estimator.history_.history["val_loss"][-1] == pytest.approx(expected)


@LIBRARIES
def test_text_columns_go_to_the_inputs_of_their_names(make):
    def mixed(X, y):
        kerasish.utils.set_random_seed(0)
        inputs = {"town": kerasish.Input((1,), dtype="string"), "age": kerasish.Input((1,))}
        town = layers.StringLookup(output_mode="one_hot")
        town.adapt(X["town"])
        joined = layers.concatenate([town(inputs["town"]), inputs["age"]])
        model = kerasish.Model(inputs, layers.Dense(2, "softmax")(joined))
        model.compile(kerasish.optimizers.Adam(0.3), "categorical_crossentropy")
        return model

    X, y = make({"age": [0.1, 0.2, 0.2, 0.1] * 2, "town": ["Oslo", "Lima"] * 4}), ["n", "s"] * 4
    estimator = wrappers.SKLearnClassifier(mixed, fit_kwargs=QUIET)
    assert model_selection.cross_val_score(estimator, X, y, cv=2, error_score="raise").min() == 1
    estimator.fit(X, y).set_params(warm_start=True).fit(X, y)
    assert estimator.feature_names_in_.tolist() == ["age", "town"]
    assert estimator.predict(make({"town": ["Lima"], "age": [0.1]})).tolist() == ["s"]
    with pytest.raises(ValueError, match="NaN|missing value"):
        estimator.predict(make({"town": ["Lima"], "age": [np.nan]}))


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_output_gives_frames(rng, output):
    X = named(pd.DataFrame, floats(rng, 8, 3)).set_axis(list("stuvwxyz"))
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), ESTIMATORS["transformer"]())
    expected = steps.fit_transform(X, X[["a", "b"]])
    result = steps.set_output(transform=output).fit_transform(X, X[["a", "b"]])
    assert type(result) is (pd if output == "pandas" else pl).DataFrame
    assert list(result.columns) == ["sklearntransformer0", "sklearntransformer1"]
    assert output == "polars" or result.index.equals(X.index)
    assert_close(result.to_numpy(), expected)
