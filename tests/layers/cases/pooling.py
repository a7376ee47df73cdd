from tests.layers.cases import Case, enrol, pick
from tests.layers.cases.spatial import data_format, per_axis, ranks, signals


@enrol(*ranks("MaxPooling{}D", "AveragePooling{}D"))
def pooling(rng, name):
    options = {
        "pool_size": per_axis(rng, name, 2, 3),
        "strides": pick(rng, None, per_axis(rng, name, 1, 2)),
        "padding": pick(rng, "valid", "same"),
        "data_format": data_format(rng),
    }
    return Case(options, signals(rng, name, options["data_format"]))


@enrol(*ranks("GlobalAveragePooling{}D", "GlobalMaxPooling{}D"))
def global_pooling(rng, name):
    options = {"data_format": data_format(rng), "keepdims": pick(rng, False, True)}
    return Case(options, signals(rng, name, options["data_format"]))


@enrol(*ranks("AdaptiveAveragePooling{}D", "AdaptiveMaxPooling{}D"))
def adaptive_pooling(rng, name):
    options = {"output_size": per_axis(rng, name, 1, 2, 3, 4, 9), "data_format": data_format(rng)}
    return Case(options, signals(rng, name, options["data_format"]))
