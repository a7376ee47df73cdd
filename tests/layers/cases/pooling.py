from tests.layers.cases import Case, enrol, pick
from tests.layers.cases.spatial import data_format, ranks, signals
from tests.support import floats


@enrol("MaxPooling2D")
def pooling(rng, name):
    options = {
        "pool_size": pick(rng, 2, 3, (2, 3)),
        "strides": pick(rng, None, 1, 2),
        "padding": pick(rng, "valid", "same"),
        "data_format": pick(rng, "channels_last", "channels_first"),
    }
    return Case(options, floats(rng, 2, 7, 6, 5))


@enrol(*ranks("GlobalAveragePooling{}D"), *ranks("GlobalMaxPooling{}D"))
def global_pooling(rng, name):
    options = {"data_format": data_format(rng), "keepdims": pick(rng, False, True)}
    return Case(options, signals(rng, name, options["data_format"]))
