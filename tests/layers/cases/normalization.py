from tests.layers.cases import Case, enrol, pick
from tests.support import floats


@enrol("BatchNormalization")
def batch_normalization(rng, name):
    options = {
        "axis": pick(rng, -1, 1),
        "momentum": pick(rng, 0.99, 0.5),
        "center": pick(rng, True, False),
        "scale": pick(rng, True, False),
    }
    return Case(options, 1 + 2 * floats(rng, *pick(rng, (6, 3), (4, 3, 2), (2, 3, 4, 5))))
