from tests.layers.cases import Case, enrol, pick
from tests.layers.cases.spatial import data_format, per_axis, rank_of, ranks, signals
from tests.support import floats


@enrol("Flatten")
def flatten(rng, name):
    options = {"data_format": pick(rng, None, "channels_first")}
    return Case(options, floats(rng, *pick(rng, (3, 2), (2, 3, 4), (2, 3, 4, 5))))


@enrol("Reshape")
def reshape(rng, name):
    return Case({"target_shape": pick(rng, (12,), (2, -1), (-1, 2, 3))}, floats(rng, 3, 4, 3))


@enrol("Permute")
def permute(rng, name):
    return Case({"dims": tuple((1 + rng.permutation(3)).tolist())}, floats(rng, 2, 3, 4, 5))


@enrol("RepeatVector")
def repeat_vector(rng, name):
    return Case({"n": pick(rng, 1, 3)}, floats(rng, 2, 4))


def spatial_case(rng, name, options):
    if name not in ("Cropping1D", "UpSampling1D"):
        options["data_format"] = data_format(rng)
    return Case(options, signals(rng, name, options.get("data_format", "channels_last")))


@enrol(*ranks("Cropping{}D", "ZeroPadding{}D"))
def margins(rng, name):
    pairs = rng.integers(0, 3, (rank_of(name), 2)).tolist()
    amounts = pairs[0] if rank_of(name) == 1 else pick(rng, pairs, per_axis(rng, name, 0, 1, 2))
    argument = "cropping" if name.startswith("Cropping") else "padding"
    return spatial_case(rng, name, pick(rng, {}, {argument: 2}, *[{argument: amounts}] * 3))


@enrol(*ranks("UpSampling{}D"))
def up_sampling(rng, name):
    options = {"size": pick(rng, 2, 3) if rank_of(name) == 1 else per_axis(rng, name, 1, 2, 3)}
    if rank_of(name) == 2:
        options["interpolation"] = pick(rng, "nearest", "bilinear", "lanczos3")
    return spatial_case(rng, name, options)
