from tests.layers.cases import Case, enrol, pick
from tests.support import floats


@enrol("Dropout")
def dropout(rng, name):
    options = {
        "rate": 0.3,
        "noise_shape": pick(rng, None, (None, 1, 4)),
        "seed": pick(rng, None, 3),
    }
    return Case(options, floats(rng, 3, 2, 4), random_in_training=True)
