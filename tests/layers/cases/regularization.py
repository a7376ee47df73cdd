from tests.layers.cases import Case, enrol, pick
from tests.layers.cases.spatial import data_format, rank_of, ranks, signals
from tests.support import floats


@enrol("Dropout", "AlphaDropout")
def dropout(rng, name):
    options = {
        "rate": 0.3,
        "noise_shape": pick(rng, None, (None, 1, 4)),
        "seed": pick(rng, None, 3),
    }
    return Case(options, floats(rng, 3, 2, 4), random_in_training=True)


@enrol(*ranks("SpatialDropout{}D"))
def spatial_dropout(rng, name):
    options = {"rate": 0.3, "seed": pick(rng, None, 3)}
    if rank_of(name) > 1:
        options["data_format"] = data_format(rng)
    return Case(options, signals(rng, name), random_in_training=True)


@enrol("GaussianNoise", "GaussianDropout")
def gaussian(rng, name):
    options = {"stddev" if name == "GaussianNoise" else "rate": 0.3, "seed": pick(rng, None, 3)}
    return Case(options, floats(rng, 3, 4), random_in_training=True)


@enrol("ActivityRegularization")
def activity_regularization(rng, name):
    return Case({"l1": pick(rng, 0.0, 0.1), "l2": pick(rng, 0.0, 0.2)}, floats(rng, 3, 4))
