from tests.layers.cases import Case, enrol, excuse, pick
from tests.support import floats

excuse("abstract, or no computation", "Layer", "InputLayer")
excuse("its config refers to a function; see test_core.py", "Lambda")


@enrol("Dense")
def dense(rng, name):
    options = {
        "units": pick(rng, 1, 4),
        "activation": pick(rng, None, "relu", "tanh", "softplus"),
        "use_bias": pick(rng, True, False),
        "kernel_regularizer": pick(rng, None, "l2", "l1"),
        "activity_regularizer": pick(rng, None, "l2"),
        "kernel_constraint": pick(rng, None, "unit_norm", "non_neg", "max_norm"),
    }
    return Case(options, floats(rng, *pick(rng, (3, 5), (3, 2, 5), (2, 2, 3, 1))))


@enrol("Activation")
def activation(rng, name):
    return Case(
        {"activation": pick(rng, "relu", "sigmoid", "softmax", "gelu")}, floats(rng, 3, 2, 4)
    )


@enrol("Embedding")
def embedding(rng, name):
    options = {"input_dim": 7, "output_dim": 3, "mask_zero": pick(rng, False, True)}
    return Case(options, rng.integers(0, 7, pick(rng, (4,), (3, 5), (2, 3, 2))).astype("int32"))
