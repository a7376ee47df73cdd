"""What a layer's policy means for a call: the dtypes of its inputs, weights and outputs."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from kerasish.backend.selection import backend, kernels
from kerasish.base import dtypes, nest, policies
from kerasish.base.built_in import has_built_in
from kerasish.base.context import Autocast
from kerasish.base.errors import describe, warn
from kerasish.base.policies import DTypePolicy
from kerasish.base.types import Nest, Tensor
from kerasish.graph import casting, tags
from kerasish.graph.boundary import plain
from kerasish.layers import quantizing
from kerasish.tensors import originals
from kerasish.tracking import structure
from kerasish.tracking.containers import Container
from kerasish.tracking.trackable import descend
from kerasish.tracking.variable import Variable

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer


# In place of a layer's `autocast`, until its path shows which policy of a map is its own.
UNSETTLED = Autocast("")


def _check_mode(layer: "Layer", policy: DTypePolicy) -> None:
    mode = policy.quantization_mode
    if mode and not (layer._kerasish_quantizes or quantizing.has_own_way(layer, mode)):
        raise NotImplementedError(
            f"{type(layer).__name__}: got the policy {policy.name!r}, which only Dense, "
            f"EinsumDense, Embedding and layers that define _{mode}_call take. For the layers "
            "inside it, call the model's quantize."
        )


def settle(layer: "Layer") -> None:
    """Works out from a layer's policy what its calls need to know."""
    state, policy = layer._kerasish_state, layer._dtype_policy
    _check_mode(layer, policy)
    quantizing.route_calls(layer, policy.quantization_mode)
    dtype = policy.compute_dtype
    if policy.name.endswith("mixed_bfloat16") and backend() == "numpy":
        warn("The numpy backend has no bfloat16, so 'mixed_bfloat16' layers compute in float32.")
        dtype = "float32"
    is_half = dtype in dtypes.HALVES
    state.compute_dtype, state.accepted = dtype, None
    state.inner_dtype = "float32" if is_half and layer._kerasish_needs_32_bits else dtype
    state.autocast = Autocast(state.inner_dtype) if is_half else None
    if isinstance(policy, Mapping):
        state.autocast = UNSETTLED


def look_up_policy(layer: "Layer", path: str) -> None:
    if layer._kerasish_state.autocast is UNSETTLED:
        layer._kerasish_policy_map = layer._dtype_policy
        layer._dtype_policy = layer._dtype_policy.for_path(path)
        settle(layer)


def change_policy(layer: "Layer", policy: DTypePolicy) -> None:
    """Of `layer`, and of the layers in it that have the same, unless it is a model."""
    _check_mode(layer, policy)
    parts = [layer]
    if not hasattr(layer, "_kerasish_graph"):
        inside = (part for _, part in descend(layer))
        parts = [x for x in inside if getattr(x, "_dtype_policy", None) == layer._dtype_policy]
    if policy.variable_dtype != layer.variable_dtype and layer.weights:
        raise ValueError(
            f"{describe(layer)}: got the policy {policy.name!r}, expected one that keeps its "
            f"weights in {layer.variable_dtype}. Make a new layer with dtype={policy.name!r}."
        )
    # Each layer is quantized by itself.
    floats = (
        policies.get(policy.name.partition("_from_")[2]) if policy.quantization_mode else policy
    )
    for part in parts:
        part._dtype_policy, part._kerasish_policy_map = policy if part is layer else floats, None
        settle(part)


def _has_own_weights(holder: Any) -> bool:
    return any(
        _has_own_weights(item) if isinstance(item, Container) else item.autocast
        for _, item in holder._kerasish_holdings()
        if isinstance(item, Container | Variable)
    )


def _spares_inputs(layer: "Layer") -> bool:
    """Whether wide inputs stay wide, since they may be ids or labels, which 16 bits would round.

    A user's layer needs them narrow only to go with weights of its own.
    """
    state = layer._kerasish_state
    if has_built_in(type(layer), "call"):
        return layer._kerasish_keeps_dtype or layer._kerasish_passes_ids
    if state.spares[0] != structure.version:
        takes_ids = any(getattr(x, "_kerasish_takes_ids", False) for _, x in descend(layer))
        state.spares = structure.version, takes_ids or not _has_own_weights(layer)
    return state.spares[1]


def input_dtype(layer: "Layer", dtype: str) -> str:
    """What an input of `dtype` is cast to."""
    state = layer._kerasish_state
    if not layer.autocast or dtype not in dtypes.FLOATS or dtype == state.inner_dtype:
        return dtype
    if state.autocast is not None and dtype not in dtypes.HALVES and _spares_inputs(layer):
        return "float32"
    return state.inner_dtype


def cast_input(layer: "Layer", x: Tensor) -> Tensor:
    """A user's layer gets a narrowed input that carries its original: see `originals`."""
    state = layer._kerasish_state
    if layer._kerasish_takes_ids or state.inner_dtype not in dtypes.HALVES:
        x = tags.with_mask(originals.exact(x), tags.mask_of(x))
    dtype = kernels.dtype(x)
    if (wanted := input_dtype(layer, dtype)) == dtype:
        return x
    y = casting.cast(x, wanted)
    is_narrowed = wanted in dtypes.HALVES and dtype not in dtypes.HALVES
    return originals.note(y, plain(x)) if is_narrowed and state.traits.is_users_code else y


def for_torch(layer: "Layer") -> AbstractContextManager[Any]:
    """The torch modules and parameters of a 16-bit layer are cast by torch itself."""
    how, ledger = layer._kerasish_state.autocast, layer._kerasish_ledger
    if how is None or how.dtype not in dtypes.HALVES or not (ledger.modules or ledger.proxies):
        return nullcontext()
    how.includes_library = True
    return kernels.library_autocast(how.dtype)


def narrowed(outputs: Nest, dtype: str) -> Nest:
    """The result of a layer that computed in 32 bits."""

    def narrow(y: Any) -> Any:
        is_float = kernels.is_tensor(y) and kernels.dtype(y) in dtypes.FLOATS
        return casting.cast(y, dtype) if is_float else y

    return nest.map_leaves(narrow, outputs)
