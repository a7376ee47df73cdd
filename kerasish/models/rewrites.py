"""Changes to a plan that keep its numbers and save time.

A rewrite still calls its layers, so their checks run, but gives some of them another `call`. It
looks at their weights and attributes each time, so later changes are followed.
"""

import math
from collections.abc import Callable
from typing import Any

from kerasish import activations, ops
from kerasish.adapters.adapter import Adapter
from kerasish.backend.selection import kernels
from kerasish.base import dtypes, fast_paths, sizes
from kerasish.base.built_in import MayBeBuiltIn, built_in_names, is_built_in
from kerasish.base.context import CallContext, context
from kerasish.base.observing import is_observed
from kerasish.base.types import Nest, Tensor
from kerasish.graph.plan import Plan, Step
from kerasish.layers import Activation, BatchNormalization, Dense, ReLU
from kerasish.layers.convolution import Conv, GroupedConv
from kerasish.layers.depthwise_conv import DepthwiseConv
from kerasish.layers.global_pooling import GlobalMaxPooling
from kerasish.layers.pooling import MaxPooling
from kerasish.ops.convolution import conv_peaks
from kerasish.tracking.variable import Variable

Calls = dict[Any, Callable[..., Tensor]]
_SMALL = 1 << 13
# Not the sigmoid: a loss treats its result differently, since it knows the logits.
_MONOTONE = {
    getattr(activations, name)
    for name in ("linear", "relu", "relu6", "leaky_relu", "elu", "selu", "tanh")
}


def _is_plain(operation: object, *kinds: type) -> bool:
    return isinstance(operation, kinds) and is_built_in(type(operation))


def _is_plain_kind(operation: object, name: str) -> bool:
    """`_is_plain`, for a class that loads late."""
    return is_built_in(type(operation)) and name in built_in_names(type(operation))


def _is_adapted_dense(layer: Any) -> bool:
    """Its adapter makes the product, and may round the input first."""
    return isinstance(layer.kernel, Adapter) and not isinstance(layer, Conv)


def _unchanged(x: Tensor) -> Tensor:
    return x


class Rewrite(MayBeBuiltIn, built_in=True):
    """Calls its layers one after the other."""

    def __init__(self, *layers: Any) -> None:
        self.layers = layers

    def other_calls(self, running: CallContext, *args: Any, **kwargs: Any) -> Calls | None:
        """None if the rewrite does not hold for this call, or would not pay."""
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Nest:
        running = context.call
        assert running is not None
        outer = running.instead
        calls = fast_paths.enabled and self.other_calls(running, *args, **kwargs)
        if calls and not any("call" in vars(layer) or is_observed(layer) for layer in calls):
            running.instead = {id(layer): call for layer, call in calls.items()}
        try:
            y = self.layers[0](*args, **kwargs)
            return self.layers[1](y) if len(self.layers) > 1 else y
        finally:
            running.instead = outer

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        y = self.layers[0].compute_output_spec(*args, **kwargs)
        return self.layers[1].compute_output_spec(y) if len(self.layers) > 1 else y

    def _is_seen_between(self, running: CallContext) -> bool:
        """Whether the first layer's own result matters to more than the second layer."""
        first, second = self.layers
        return (
            running.masked or bool(first.activity_regularizer) or not (first.built and second.built)
        )


class PoolBeforeActivation(Rewrite, built_in=True):
    """An activation that never falls commutes with a maximum, so it can act on the smaller side."""

    @staticmethod
    def fits(first: Any, second: Any) -> bool:
        return _is_plain(first, Conv, Activation, ReLU) and _is_plain(
            second, MaxPooling, GlobalMaxPooling
        )

    def other_calls(self, running: CallContext, *args: Any, **kwargs: Any) -> Calls | None:
        (first, pool), shape = self.layers, getattr(args[0], "shape", ())
        if not shape or (sizes.surely(shape[0] == 1) and sizes.surely(math.prod(shape) < _SMALL)):
            return None  # For one small sample, arranging it takes longer than it saves.
        if isinstance(first, ReLU):
            is_monotone = not first.threshold and first.negative_slope >= 0
        else:
            is_monotone = callable(first.activation) and first.activation in _MONOTONE
        if not is_monotone or self._is_seen_between(running):
            return None
        if first.compute_dtype != pool.compute_dtype:
            return None
        if running.training and self._may_move_bias():
            is_global = isinstance(pool, GlobalMaxPooling) and pool.rank == first.rank
            return {
                first: self._peaks
                if is_global
                else lambda x: first.convolution_op(x, first.kernel),
                pool: lambda x: first._activate(pool.call(x) + first.bias.value),
            }
        if isinstance(first, Conv):
            return {first: first._convolve, pool: lambda x: first.activation(pool.call(x))}
        return {first: _unchanged, pool: lambda x: first.call(pool.call(x))}

    def _peaks(self, x: Tensor) -> Tensor:
        """As an image of one place, which the pooling then has only to reshape."""
        conv = self.layers[0]
        peaks = conv_peaks(x, conv.kernel.value, conv.strides, conv.padding, conv.dilation_rate)
        return peaks[:, *[None] * conv.rank]

    def _may_move_bias(self) -> bool:
        """Its gradient is then a sum over the smaller side. 16 bits would round once more."""
        first, pool = self.layers
        return (
            isinstance(first, GroupedConv)
            and isinstance(first.bias, Variable)
            and first.data_format == pool.data_format == "channels_last"
            and first.compute_dtype == first.bias.dtype not in dtypes.HALVES
        )


class FoldedNormalization(Rewrite, built_in=True):
    """With its moving statistics, a BatchNormalization is a scale and a shift. The kernel and
    the bias of the layer before it can take both.
    """

    @staticmethod
    def fits(first: Any, second: Any) -> bool:
        return _is_plain(first, Dense, GroupedConv, DepthwiseConv) and _is_plain(
            second, BatchNormalization
        )

    def other_calls(self, running: CallContext, *args: Any, **kwargs: Any) -> Calls | None:
        (first, norm), x = self.layers, args[0]
        if running.training and norm.trainable and not running.frozen:
            return None
        if first.activation is not activations.linear or self._is_seen_between(running):
            return None
        last = getattr(first, "data_format", "channels_last") == "channels_last"
        # In 16 bits, the folded kernel and bias would be rounded before they cancel.
        used = {first.compute_dtype, norm._kerasish_inner_dtype, first.kernel.dtype}
        used.add(norm.compute_dtype)
        if not kernels.is_tensor(x) or not x.ndim or len(used) > 1 or _is_adapted_dense(first):
            return None
        # It costs a pass over the kernel, and saves three over a result of about the input's size.
        pays = sizes.surely(3 * math.prod(x.shape) > math.prod(first.kernel.shape))
        if not pays or norm.axis % x.ndim != (x.ndim - 1 if last else 1):
            return None
        return {first: self._folded, norm: _unchanged}

    def _folded(self, x: Tensor) -> Tensor:
        first, norm = self.layers
        scale = ops.rsqrt(norm.moving_variance + norm.epsilon)
        scale = scale if norm.gamma is None else scale * norm.gamma.value
        bias = ops.subtract(0 if first.bias is None else first.bias, norm.moving_mean) * scale
        bias = bias if norm.beta is None else bias + norm.beta.value
        if isinstance(first, Dense):
            return ops.linear(x, first.kernel * scale, bias)
        if isinstance(first, GroupedConv):
            return first.convolution_op(x, first.kernel * scale, bias)
        kernel = first.kernel * ops.reshape(scale, first.kernel.shape[-2:])
        geometry = first.strides, first.padding, first.data_format, first.dilation_rate
        return ops.depthwise_conv(x, kernel, *geometry, bias=bias)


class JointProjection(Rewrite, built_in=True):
    """Attention's projections of one tensor are one product, with their kernels side by side."""

    def other_calls(self, running: CallContext, *args: Any, **kwargs: Any) -> Calls | None:
        given = dict(zip(("query", "value", "key"), args, strict=False)) | kwargs
        query, value, key = map(given.get, ("query", "value", "key"))
        if not self.layers[0].built or not (key is None or key is value):
            return None
        denses = self.layers[0]._input_projections()[0 if query is value else 1 :]
        kinds = {(d.activation, d.bias is None, d.dtype_policy) for d in denses}
        if len(kinds) > 1 or not all(_is_plain_kind(dense, "EinsumDense") for dense in denses):
            return None
        if any(map(_is_adapted_dense, denses)):
            return None
        # Joining the kernels is a copy, which a few rows would not make up for.
        rows = math.prod(getattr(value, "shape", ())[:-1])
        if not sizes.surely(rows > denses[0].kernel.shape[0]):
            return None
        results: dict[Any, Tensor] = {}

        def project(dense: Any) -> Callable[[Tensor], Tensor]:
            def call(x: Tensor) -> Tensor:
                if not results:
                    results.update(zip(denses, _projections(denses, x), strict=True))
                return dense._activate(results[dense])

            return call

        return {dense: project(dense) for dense in denses}


def _projections(denses: tuple[Any, ...], x: Tensor) -> list[Tensor]:
    x = kernels.cast(x, denses[0].compute_dtype)
    matrices = [ops.reshape(dense.kernel, (x.shape[-1], -1)) for dense in denses]
    biases = [ops.reshape(dense.bias, (-1,)) for dense in denses if dense.bias is not None]
    bias = kernels.concatenate(biases, 0) if biases else None
    joint = kernels.linear(x, kernels.concatenate(matrices, 1), bias)
    parts = kernels.split(joint, [matrix.shape[1] for matrix in matrices], x.ndim - 1)
    return [
        kernels.reshape(part, (*x.shape[:-1], *dense.kernel.shape[1:]))
        for part, dense in zip(parts, denses, strict=True)
    ]


def _joined(plan: Plan, first: Step, second: Step) -> Rewrite | None:
    if not (first.single and second.single and first.writes == second.reads):
        return None
    pair = first.operation, second.operation
    for kind in PoolBeforeActivation, FoldedNormalization:
        if plan.uses[second.reads[0]] == 1 and kind.fits(*pair):
            return kind(*pair)
    return None


def rewritten(plan: Plan) -> Plan:
    steps: list[Step] = []
    for step in plan.steps:
        if steps and (rewrite := _joined(plan, steps[-1], step)):
            steps[-1].operation, steps[-1].writes = rewrite, step.writes
            continue
        if _is_plain_kind(step.operation, "ProjectedAttention"):
            step.operation = JointProjection(step.operation)
        steps.append(step)
    plan.steps = steps
    plan.schedule()
    return plan
