from tests.layers.cases import Case, enrol, pick
from tests.support import floats


@enrol("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
def elementwise(rng, name):
    other = pick(rng, (3, 2, 4), (3, 1, 4), (3, 4))
    more = [] if name == "Subtract" else pick(rng, [], [floats(rng, 3, 2, 1)])
    return Case({}, [floats(rng, 3, 2, 4), floats(rng, *other), *more])


@enrol("Concatenate")
def concatenate(rng, name):
    return Case(
        {"axis": pick(rng, -1, 1, 2)}, [floats(rng, 3, 2, 4) for _ in range(pick(rng, 2, 3))]
    )


@enrol("Dot")
def dot(rng, name):
    axes, first, second = pick(
        rng,
        (1, (3, 4), (3, 4)),
        (-1, (3, 2, 4), (3, 4)),
        (1, (3, 4), (3, 4, 5)),
        ((2, 1), (3, 2, 4), (3, 4, 5)),
        ([1, -2], (3, 4, 2, 6), (3, 5, 4, 7)),
    )
    options = {"axes": axes, "normalize": pick(rng, False, True)}
    return Case(options, [floats(rng, *first), floats(rng, *second)])
