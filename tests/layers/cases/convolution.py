from tests.layers.cases import Case, enrol, pick
from tests.layers.cases.spatial import data_format, per_axis, rank_of, ranks, signals


def window(rng, name):
    dilated = pick(rng, False, False, True)  # Keras takes strides or dilation, not both.
    return {
        "kernel_size": per_axis(rng, name, 1, 2, 3),
        "strides": 1 if dilated else per_axis(rng, name, 1, 2, 3),
        "padding": pick(rng, "valid", "same"),
        "data_format": data_format(rng),
        "dilation_rate": per_axis(rng, name, 1, 2, 2) if dilated else 1,
        "activation": pick(rng, None, "relu"),
        "use_bias": pick(rng, True, False),
    }


def case(rng, name, options):
    return Case(options, signals(rng, name, options["data_format"]))


@enrol(*ranks("Conv{}D"))
def conv(rng, name):
    options = window(rng, name) | {"filters": 4, "groups": pick(rng, 1, 2, 4)}
    if rank_of(name) == 1:
        options["padding"] = pick(rng, options["padding"], "causal")
    return case(rng, name, options)


@enrol(*ranks("Conv{}DTranspose"))
def conv_transpose(rng, name):
    options = window(rng, name) | {"filters": 3, "kernel_regularizer": pick(rng, None, "l2")}
    if options["dilation_rate"] == 1 and pick(rng, False, True):
        options |= {"strides": 3, "output_padding": per_axis(rng, name, 0, 1, 2)}
    return case(rng, name, options)


@enrol(*ranks("DepthwiseConv{}D", "SeparableConv{}D", up_to=2))
def depthwise(rng, name):
    options = window(rng, name) | {
        "depth_multiplier": pick(rng, 1, 2),
        "depthwise_regularizer": pick(rng, None, "l2"),
        "depthwise_constraint": pick(rng, None, "non_neg"),
    }
    if name.startswith("Separable"):
        options |= {"filters": 3, "pointwise_regularizer": pick(rng, None, "l1")}
    return case(rng, name, options)
