from tests.layers.cases import Case, enrol, excuse, pick
from tests.support import floats

excuse("abstract", "Wrapper")
excuse("needs torch, and its module to load: see test_torch_modules.py", "TorchModuleWrapper")


@enrol("TimeDistributed")
def time_distributed(rng, name):
    kind, arguments, step = pick(
        rng, ("Dense", (2, "softmax"), (5,)), ("Conv2D", (2, 2), (4, 3, 2)), ("GRU", (2,), (3, 5))
    )
    return Case(
        lambda library: {"layer": getattr(library.layers, kind)(*arguments)},
        floats(rng, 3, 4, *step),
    )


@enrol("SpectralNormalization")
def spectral_normalization(rng, name):
    kind, arguments, shape = pick(rng, ("Dense", (3,), (4, 5)), ("Conv2D", (2, 2), (3, 4, 3, 2)))
    iterations = pick(rng, 1, 3)

    def options(library):
        return {"layer": getattr(library.layers, kind)(*arguments), "power_iterations": iterations}

    return Case(options, floats(rng, *shape))
