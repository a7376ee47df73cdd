from tests.layers.cases import Case, enrol, pick
from tests.support import floats


@enrol("Flatten")
def flatten(rng, name):
    options = {"data_format": pick(rng, None, "channels_first")}
    return Case(options, floats(rng, *pick(rng, (3, 2), (2, 3, 4), (2, 3, 4, 5))))


@enrol("Reshape")
def reshape(rng, name):
    return Case({"target_shape": pick(rng, (12,), (2, -1), (-1, 2, 3))}, floats(rng, 3, 4, 3))
