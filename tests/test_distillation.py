import numpy as np
import pytest

import kerasish
from kerasish import distillation
from tests.support import assert_close, floats


def distiller(library, module, loss="kl_divergence", **options):
    def model(width):
        inputs = library.Input((3,))
        hidden = library.layers.Dense(4, "tanh", name="hidden")(library.layers.Dense(width)(inputs))
        return library.Model(inputs, library.layers.Dense(2, **options)(hidden))

    terms = [
        module.LogitsDistillation(2.0, loss),
        module.FeatureDistillation("mse", "hidden", "hidden"),
    ]
    made = module.Distiller(model(6), model(2), terms, [1.0, 0.5], student_loss_weight=0.3)
    made.compile(library.optimizers.SGD(0.1), "mse", metrics=["mae"])
    return made


@pytest.mark.parametrize("loss", ["kl_divergence", "categorical_crossentropy", "mae"])
def test_training_is_keras_s(loss, keras, rng):
    ours, theirs = (
        distiller(kerasish, distillation, loss),
        distiller(keras, keras.distillation, loss),
    )
    ours.teacher.set_weights(teacher := theirs.teacher.get_weights())
    ours.student.set_weights(theirs.student.get_weights())
    x, y = floats(rng, 8, 3), floats(rng, 8, 2)
    logs = [m.fit(x, y, 4, 2, verbose=0, shuffle=False).history for m in (ours, theirs)]
    assert_close(*logs)
    assert_close(ours.student.get_weights(), theirs.student.get_weights())
    assert_close(ours.teacher.get_weights(), teacher, 0)


def test_it_is_saved_both_ways_and_counts_regularizers_once(keras, rng, tmp_path):
    ours = distiller(kerasish, distillation, kernel_regularizer="l2")
    x, y = floats(rng, 8, 3), floats(rng, 8, 2)
    logs = ours.evaluate(x, y, verbose=0, return_dict=True)
    penalty = 0.01 * np.square(ours.student.get_weights()[-2]).sum()
    assert_close(
        logs["loss"], 0.3 * logs["student_loss"] + 0.7 * logs["distillation_loss"] + penalty
    )
    ours.save(path := tmp_path / "ours.keras")
    assert_close(kerasish.saving.load_model(path).evaluate(x, y, verbose=0, return_dict=True), logs)
    theirs = keras.saving.load_model(path, compile=False)
    theirs.save(path)
    again = kerasish.saving.load_model(path, compile=False)
    for other in theirs, again:
        assert_close(other.predict(x, verbose=0), ours.predict(x, verbose=0))
        assert_close(other.teacher(x), ours.teacher(x))


def test_a_loss_for_hard_labels_is_refused():
    with pytest.raises(ValueError, match="soft targets"):
        distillation.LogitsDistillation(loss="sparse_categorical_crossentropy")
