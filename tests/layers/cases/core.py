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


@enrol("Identity")
def identity(rng, name):
    return Case({}, pick(rng, floats(rng, 3, 2), rng.integers(0, 9, (3, 2, 4)).astype("int32")))


@enrol("Masking")
def masking(rng, name):
    value, x = pick(rng, 0.0, -1.0, 0.1), floats(rng, 3, 5, 2)
    x[0, 3:], x[1, 0], x[2, 2, 0] = value, value, value
    return Case({"mask_value": value}, x)


EQUATIONS = [  # With an output shape, the bias's axes, and an input shape.
    ("ab,bc->ac", 4, "c", (3, 5)),
    ("abc,cde->abde", (None, 2, 4), "de", (2, 3, 5)),
    ("abc,cde->abde", (3, 2, 4), "be", (2, 3, 5)),
    ("abcd,cde->abe", (None, 6), "e", (2, 3, 4, 5)),
    ("abc,dc->adb", (4, 3), "d", (2, 3, 5)),
    ("abc,bcd->abd", (3, 4), None, (2, 3, 5)),
    ("...x,xy->...y", 4, "y", (2, 3, 5)),
    ("...xy,yz->...xz", (None, 4), None, (2, 6, 3, 5)),
    ("ab...,bc->ac...", 4, "c", (2, 3, 5, 6)),
]


@enrol("EinsumDense")
def einsum_dense(rng, name):
    equation, output_shape, bias_axes, shape = pick(rng, *EQUATIONS)
    options = {
        "equation": equation,
        # Where it says None, Keras's static shape does too, while ours has the input's size.
        "output_shape": output_shape if output_shape == 4 else [size or 3 for size in output_shape],
        "bias_axes": bias_axes,
        "activation": pick(rng, None, "relu", "tanh"),
        "kernel_regularizer": pick(rng, None, "l2"),
    }
    return Case(options, floats(rng, *shape))


excuse("it needs a saved model; see tests/formats/tensorflow", "TFSMLayer")
