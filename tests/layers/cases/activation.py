from tests.layers.cases import Case, enrol, pick
from tests.support import floats


@enrol("ReLU")
def relu(rng, name):
    options = {
        "max_value": pick(rng, None, 1.0),
        "negative_slope": pick(rng, 0.0, 0.2),
        "threshold": pick(rng, 0.0, 0.5),
    }
    return Case(options, floats(rng, 3, 4, 5))


@enrol("LeakyReLU", "ELU")
def one_number(rng, name):
    argument = "alpha" if name == "ELU" else "negative_slope"
    return Case(pick(rng, {}, {argument: 0.1}, {argument: 2}), floats(rng, 3, 4, 5))


@enrol("PReLU")
def prelu(rng, name):
    options = {
        "shared_axes": pick(rng, None, 1, [1, 2], (3,)),
        "alpha_regularizer": pick(rng, None, "l2"),
        "alpha_constraint": pick(rng, None, "non_neg"),
    }
    return Case(options, floats(rng, 2, 3, 4, 5))


@enrol("Softmax")
def softmax(rng, name):
    mask = rng.random(pick(rng, (3, 4, 5), (3, 1, 5))) < 0.6
    call = pick(rng, {}, {"mask": mask}, {"mask": mask.astype("float32")})
    return Case({"axis": pick(rng, -1, 1, [1, 2])}, floats(rng, 3, 4, 5), call)
