from tests.layers.cases import Case, enrol, pick
from tests.support import floats


@enrol("Conv2D")
def conv(rng, name):
    data_format, dilation = pick(rng, "channels_last", "channels_first"), pick(rng, 1, 1, (2, 1))
    options = {
        "filters": 4,
        "kernel_size": pick(rng, 1, 3, (2, 3)),
        "strides": pick(rng, 1, 2, (1, 3)) if dilation == 1 else 1,
        "padding": pick(rng, "valid", "same"),
        "data_format": data_format,
        "dilation_rate": dilation,
        "groups": pick(rng, 1, 2),
        "activation": pick(rng, None, "relu"),
        "use_bias": pick(rng, True, False),
    }
    return Case(
        options, floats(rng, *((2, 7, 8, 4) if data_format == "channels_last" else (2, 4, 7, 8)))
    )
