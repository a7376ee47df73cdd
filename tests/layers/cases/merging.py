from tests.layers.cases import Case, enrol, pick
from tests.support import floats


@enrol("Add")
def elementwise(rng, name):
    other = pick(rng, (3, 2, 4), (3, 1, 4), (3, 4))
    return Case({}, [floats(rng, 3, 2, 4), floats(rng, *other)])


@enrol("Concatenate")
def concatenate(rng, name):
    return Case(
        {"axis": pick(rng, -1, 1, 2)}, [floats(rng, 3, 2, 4) for _ in range(pick(rng, 2, 3))]
    )
