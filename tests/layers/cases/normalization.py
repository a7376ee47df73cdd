from tests.layers.cases import Case, enrol, pick
from tests.support import floats


def affine(rng):
    return {
        "center": pick(rng, True, False),
        "scale": pick(rng, True, False),
        "gamma_regularizer": pick(rng, None, "l2"),
        "epsilon": pick(rng, 1e-3, 0.1),
    }


@enrol("BatchNormalization")
def batch_normalization(rng, name):
    options = affine(rng) | {"axis": pick(rng, -1, 1), "momentum": pick(rng, 0.99, 0.5)}
    if pick(rng, False, True):
        clipping = pick(rng, None, {"rmin": 0.8, "rmax": 1.5, "dmax": 0.3})
        options |= {"renorm": True, "renorm_clipping": clipping, "renorm_momentum": 0.7}
    return Case(options, 1 + 2 * floats(rng, *pick(rng, (6, 3), (4, 3, 2), (2, 3, 4, 5))))


@enrol("LayerNormalization")
def layer_normalization(rng, name):
    options = affine(rng) | {"axis": pick(rng, -1, -1, 1, [2, 3], (1, 3), [-1, 1, 2])}
    return Case(options, 1 + 2 * floats(rng, 2, 3, 4, 5))


@enrol("GroupNormalization")
def group_normalization(rng, name):
    options = affine(rng) | {"groups": pick(rng, 1, 2, -1), "axis": pick(rng, -1, 1)}
    return Case(options, 1 + 2 * floats(rng, *pick(rng, (3, 4, 6), (2, 6, 3, 4))))


@enrol("RMSNormalization", "UnitNormalization")
def by_length(rng, name):
    return Case({"axis": pick(rng, -1, -1, [2, 3], [1, 2, 3])}, 1 + floats(rng, 2, 3, 4, 5))
