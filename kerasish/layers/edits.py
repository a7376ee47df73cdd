"""An edit to a built-in layer takes effect or is refused. Most attributes are read at each call."""

from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from kerasish import activations, constraints, regularizers
from kerasish.base import checks
from kerasish.base.built_in import built_in_names, is_built_in
from kerasish.base.errors import describe
from kerasish.tracking import structure
from kerasish.tracking.variable import Variable

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer

_WEIGHT_OPTIONS = {"regularizer": regularizers.get, "constraint": constraints.get}

# By built-in class, the attributes that only the constructor reads.
_FIXED = {
    "ActivityRegularization": "l1 l2",
    "SpatialDropout": "data_format",
    "LayerNormalization": "rms_scaling",
    "Cell": "units",
    "ConvLSTMCell": "filters kernel_size strides padding dilation_rate data_format",
    "ProjectedAttention": "num_heads key_dim value_dim head_dim num_query_heads "
    "num_key_value_heads output_shape activity_regularizer keras_2_masks",
    "EinsumDense": "equation output_shape",
    "Bidirectional": "layer swap_memory recompute",
    "Pipeline": "layers",
    "InputLayer": "batch_shape batch_size shape _batch_input_shape batch_input_shape",
    "Lookup": "mask_token oov_token num_oov_indices max_tokens vocabulary idf_weights invert",
    "Discretization": "num_bins",
    "Recipe": "value_range factor interpolation brightness_factor contrast_factor "
    "saturation_factor hue_factor",
}
# And those that `build` reads, or that the graph around a layer follows.
_FIXED_ONCE_BUILT = {
    "KernelLayer": "use_bias",
    "Dense": "units",
    "EinsumDense": "bias_axes",
    "Conv": "filters kernel_size groups depth_multiplier data_format",
    "Embedding": "input_dim output_dim",
    "ReversibleEmbedding": "tie_weights",
    "STFTSpectrogram": "mode frame_length fft_length window periodic scaling",
    "PReLU": "shared_axes",
    "AxisNormalization": "axis",
    "AffineNormalization": "center scale",
    "BatchNormalization": "renorm",
    "Normalization": "axis",
    "Attention": "use_scale score_mode",
    "ProjectedAttention": "use_bias use_gate attention_axes",
    "Cell": "use_bias reset_after",
    "RNN": "return_state stateful",
    "Bidirectional": "return_state return_sequences stateful",
}


class Listing(list):
    """What `layers`, `inputs` and `outputs` give: a copy, whose changes would reach no model."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "Changing this list would not change the model. Use add() and pop() on a "
            "Sequential, or cut a graph, as in Model(model.input, model.layers[-2].output). "
            "For a list of your own, copy it, as in list(model.layers)."
        )

    append = extend = insert = pop = remove = clear = reverse = sort = _refuse
    __setitem__ = __delitem__ = _refuse

    def __iadd__(self, other: Any) -> list:  # type: ignore[misc, override]
        return [*self, *other]

    def __reduce__(self) -> tuple:
        return list, ([*self],)


@cache
def _arguments(cls: Any) -> frozenset[str]:
    """What the constructors of the built-in classes behind `cls` take."""
    own = (vars(c)["__init__"] for c in cls.__mro__ if is_built_in(c) and "__init__" in vars(c))
    return frozenset(name for constructor in own for name in checks.keywords_of(constructor)[0])


@cache
def _fixed(cls: Any, is_built: bool) -> frozenset[str]:
    tables = (_FIXED, _FIXED_ONCE_BUILT) if is_built else (_FIXED,)
    rows = (table.get(base, "") for table in tables for base in built_in_names(cls))
    return frozenset(" ".join(rows).split()) | ({"seed"} & _arguments(cls))


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (not hasattr(old, "trainable") and np.array_equal(old, new))


def _weights_with(layer: "Layer", option: str) -> list[Variable]:
    """Those that an option such as "recurrent_regularizer" is for."""
    prefix = option.rpartition("_")[0]
    if layer._kerasish_hands_options_down:
        return [v for inner in layer.layers for v in _weights_with(inner, option)]
    names = f"{prefix}_kernel", prefix, *["kernel"] * (prefix == "depthwise")
    held = (vars(layer).get(name) for name in names)
    return [v for v in held if isinstance(v, Variable)][:1]


def weight_options(layer: "Layer") -> dict[str, Any]:
    """The built-in regularizers and constraints that its weights have now, by argument."""
    found = {}
    for option in _arguments(type(layer)):  # type: ignore[arg-type]
        if (kind := option.rpartition("_")[2]) in _WEIGHT_OPTIONS:
            values = [getattr(weight, kind) for weight in _weights_with(layer, option)]
            is_one = values and all(value is values[0] for value in values)
            if is_one and (values[0] is None or is_built_in(type(values[0]))):
                found[option] = values[0]
    return found


def _set_weight_option(layer: "Layer", name: str, kind: str, value: Any) -> None:
    if layer._kerasish_hands_options_down:
        for inner in layer.layers:
            if name in _arguments(type(inner)):  # type: ignore[arg-type]
                setattr(inner, name, value)
    else:
        for weight in _weights_with(layer, name):
            setattr(weight, kind, value)


def _refuse_if_missed(layer: "Layer", name: str, value: Any) -> None:
    """For a weight's option that no built-in code reads. A user's `build` has read it already."""
    prefix, _, kind = name.rpartition("_")
    if is_built_in(type(layer)):
        missed = [v for v in layer.weights if prefix in v.name and value is not None]
        problem = f" has no {name}, so it would not reach"
    else:
        is_new = name in vars(layer) and value is not vars(layer)[name]
        missed = [v for v in _weights_with(layer, name) if is_new and getattr(v, kind) is not value]
        problem = f" is built, so setting {name} would not reach"
    if missed:
        raise ValueError(
            f"{describe(layer)}{problem} {missed[0].path!r}. Set that weight's {kind} instead."
        )


def edited(layer: "Layer", name: str, value: Any) -> Any:
    """What to assign, once all that follows from the attribute has been brought into line."""
    cls: Any = type(layer)
    if name in _fixed(cls, bool(layer.built)) and not _is_same(getattr(layer, name, None), value):
        raise ValueError(
            f"{describe(layer)}: setting {name} now would not change the layer. Make a new one "
            "with that argument."
        )
    prefix, _, kind = name.rpartition("_")
    if name not in _arguments(cls) or not hasattr(layer, name):
        if kind in _WEIGHT_OPTIONS and prefix and layer.built:
            _refuse_if_missed(layer, name, value)
        return value
    if kind in _WEIGHT_OPTIONS:
        value = _WEIGHT_OPTIONS[kind](value)
        if prefix != "activity":
            _set_weight_option(layer, name, kind, value)
    elif kind == "activation":
        value = value and activations.get(value)
    else:
        return value
    structure.changed()
    return value
