import numpy as np

from tests.layers.cases import Case, enrol, excuse, pick
from tests.support import floats

excuse(
    "a cell is not called on its own in a graph; enrolled through RNN",
    "SimpleRNNCell",
    "LSTMCell",
    "GRUCell",
    "StackedRNNCells",
)


def often(rng):
    return pick(rng, True, False)


def cell_options(rng, kind):
    options = {
        "activation": pick(rng, "tanh", "tanh", "relu", "softsign"),
        "use_bias": pick(rng, True, True, False),
        "recurrent_regularizer": pick(rng, None, "l2"),
        "kernel_constraint": pick(rng, None, "max_norm"),
    }
    if kind != "SimpleRNN":
        options["recurrent_activation"] = pick(rng, "sigmoid", "sigmoid", "hard_sigmoid")
    if kind == "GRU":
        options["reset_after"] = pick(rng, True, True, False)
    return options


def run_options(rng):
    return {name: often(rng) for name in ("return_sequences", "return_state", "go_backwards")}


def call_options(rng, *state_shapes):
    call = {}
    if often(rng):
        call["mask"] = np.array([[1, 1, 1, 0], [0, 1, 0, 1], [1, 1, 1, 1]], bool)
    if state_shapes and often(rng):
        call["initial_state"] = [floats(rng, 3, *shape) for shape in state_shapes]
    return call


def case(options, x, call, flags):
    """Keras 3.16 loses the mask on the way to the loss, so then only inference is compared."""
    return Case(options, x, call, random_in_training="mask" in call and flags["return_sequences"])


@enrol("SimpleRNN", "LSTM", "GRU")
def standard(rng, name):
    options = {"units": 2, **cell_options(rng, name), **run_options(rng)}
    call = call_options(rng, *[(2,)] * (2 if name == "LSTM" else 1))
    return case(options, floats(rng, 3, 4, 5), call, options)


@enrol("RNN")
def any_cell(rng, name):
    kinds = [pick(rng, "SimpleRNN", "LSTM", "GRU") for _ in range(pick(rng, 1, 2, 3))]
    each = [cell_options(rng, kind) for kind in kinds]
    options = run_options(rng) | {"unroll": often(rng)}
    options["unroll"] &= not options["go_backwards"]  # With a mask too, Keras on torch raises.
    options["return_state"] &= len(kinds) == 1
    options["zero_output_for_mask"] = options["return_sequences"] and often(rng)

    def with_cells(library):
        cells = [
            getattr(library.layers, f"{kind}Cell")(2 + i, **each[i]) for i, kind in enumerate(kinds)
        ]
        return options | {"cell": cells if len(cells) > 1 else cells[0]}

    return case(with_cells, floats(rng, 3, 4, 5), call_options(rng), options)


@enrol("Bidirectional")
def bidirectional(rng, name):
    kind, merge_mode = (
        pick(rng, "SimpleRNN", "LSTM", "GRU"),
        pick(rng, "concat", "sum", "mul", "ave", None),
    )
    inner = {"return_sequences": often(rng), "return_state": often(rng)}
    own_backward = often(rng)

    def options(library):
        make = getattr(library.layers, kind)
        backward = make(2, "softsign", go_backwards=True, **inner) if own_backward else None
        return {"layer": make(2, **inner), "merge_mode": merge_mode, "backward_layer": backward}

    call = call_options(rng, *[(2,)] * (4 if kind == "LSTM" else 2))
    return case(options, floats(rng, 3, 4, 5), call, inner)


@enrol("ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")
def convolutional(rng, name):
    strides, dilation = pick(rng, (1, 1), (2, 1), (1, 2))
    options = {
        "filters": 2,
        "kernel_size": pick(rng, 2, 3),
        "strides": strides,
        "dilation_rate": dilation,
        "padding": pick(rng, "valid", "same"),
        "data_format": pick(rng, "channels_last", "channels_first"),
        **cell_options(rng, "LSTM"),
        **run_options(rng),
        "activation": "tanh",
    }
    sizes = (5, 6, 5)[: int(name[-2])]
    frame = (*sizes, 3) if options["data_format"] == "channels_last" else (3, *sizes)
    return case(options, floats(rng, 3, 4, *frame), call_options(rng), options)
