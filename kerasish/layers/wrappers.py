"""Layers that change how another layer is applied."""

from typing import Any, Unpack

from kerasish import initializers, ops
from kerasish.base import checks, nest
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.options import LayerOptions
from kerasish.base.types import Nest, Shape, Tensor
from kerasish.graph import tags
from kerasish.graph.symbol import KerasTensor, is_symbol, shapes_of
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import wrong_shape
from kerasish.ops.journal import once

__all__ = ["SpectralNormalization", "TimeDistributed", "Wrapper"]


@family.register
class Wrapper(Layer, built_in=True):
    """The base of layers that hold one other, as `self.layer`. Its `build` builds that one.

    Args:
        layer: The layer to hold: the object itself, not the result of calling it.

    >>> class Residual(layers.Wrapper):
    ...     def call(self, x):
    ...         return x + self.layer(x)
    >>> Residual(layers.ReLU())(np.array([[-1.0, 2.0]])).tolist()
    [[-1.0, 4.0]]
    """

    _kerasish_wraps_user_code = _kerasish_passes_ids = True

    def __init__(self, layer: Layer, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        if not isinstance(layer, Layer):
            fix = "Pass the layer itself, before it is called, as in Dense(8)."
            raise checks.refuse(self, "layer", layer, "a layer", fix)
        self.layer = layer

    def build(self, input_shape: Shape = None) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)


def _merged(shape: Shape) -> Shape:
    return (None if None in shape[:2] else shape[0] * shape[1], *shape[2:])


@family.register
class TimeDistributed(Wrapper, built_in=True):
    """Applies `layer` to every step, in one call that takes the steps for samples.

    Shapes: `(batch, steps, ...)` in and out. The input may be a list.

    Args:
        layer: A layer or a model. All steps share its weights.

    >>> frames = np.ones((2, 5, 8, 8, 3))
    >>> tuple(layers.TimeDistributed(layers.Conv2D(4, 3))(frames).shape)
    (2, 5, 6, 6, 4)
    """

    def _steps(self, shapes: Shape) -> Shape:
        """The batch size and the number of steps."""
        each = nest.flatten(shapes, nest.is_shape)
        if any(shape is None or len(shape) < 3 for shape in each):
            fix = "After a recurrent layer, give that one return_sequences=True."
            raise wrong_shape(self, shapes, "(batch, steps, ...)", fix)
        if any(len({shape[axis] for shape in each} - {None}) > 1 for axis in (0, 1)):
            raise wrong_shape(self, shapes, "the same batch size and steps in every input")
        return tuple(each[0][:2])

    def build(self, input_shape: Shape = None) -> None:
        self._steps(input_shape)  # The layer is built by its first call, which knows the dtypes.

    def _step_mask(self, x: Tensor, mask: Tensor | None) -> Tensor | None:
        """The mask for `layer`. One that only marks whole steps says nothing about their axes."""
        if mask is None:
            return None
        if mask.shape[:2] != x.shape[:2]:
            raise ValueError(
                f"{describe(self)}: got a mask of shape {tuple(mask.shape)}, expected one that "
                f"starts with {tuple(x.shape[:2])}."
            )
        layer = self.layer
        takes_mask = "mask" in layer._kerasish_state.traits.keywords
        if mask.ndim == 2:  # BatchNormalization leaves masked samples out of its statistics.
            passes = x.ndim == 3 and takes_mask and not hasattr(layer, "_kerasish_graph")
        else:  # A convolution would warn of losing a mask whose steps are kept here.
            may_hold_layers = layer._kerasish_wraps_user_code or not is_built_in(type(layer))
            passes = takes_mask or layer.supports_masking or may_hold_layers
        return ops.reshape(mask, _merged(mask.shape)) if passes else None

    def compute_output_spec(self, inputs: Nest, *args: Any, **kwargs: Any) -> Nest:
        # Asking the layer spares a call on zeros for every step, which for video is slow.
        if type(self).call is not TimeDistributed.call or not is_symbol(inputs):
            return super().compute_output_spec(inputs, *args, **kwargs)
        steps, outer = self._steps(inputs.shape), inputs.mask_shape
        merged = KerasTensor(_merged(inputs.shape), inputs.dtype)
        merged.mask_shape = _merged(outer) if outer and len(outer) > 2 else None

        def spread(spec: KerasTensor) -> KerasTensor:
            output = KerasTensor((*steps, *spec.shape[1:]), spec.dtype)
            if spec.mask_shape or outer or kwargs.get("mask") is not None:
                output.mask_shape = (*steps, *(spec.mask_shape or ())[1:])
            return output

        outputs = nest.map_leaves(spread, self.layer.compute_output_spec(merged))
        self.built, state = True, self._kerasish_state
        state.first_call = state.first_call or ((inputs.spec(),), {})
        return outputs

    def call(self, inputs: Nest, training: bool | None = None, mask: Nest = None) -> Nest:
        self._steps(shapes_of(inputs))  # Checks that they agree.
        flat = nest.flatten(inputs)
        steps = tuple(flat[0].shape[:2])
        masks = [None] * len(flat) if mask is None else nest.flatten(mask)
        masks = [None if one is None else ops.cast(one, "bool") for one in masks]
        merged = [
            _with_mask(x.reshape(_merged(x.shape)), self._step_mask(x, one))
            for x, one in zip(flat, masks, strict=True)
        ]
        outer = next((one for one in masks if one is not None), None)
        if outer is not None and outer.ndim > 2:  # A step is real if any part of it is.
            outer = ops.any(outer, tuple(range(2, outer.ndim)))

        def spread(y: Tensor) -> Tensor:
            inner = tags.mask_of(y)
            mask = outer if inner is None else inner.reshape((*steps, *inner.shape[1:]))
            return _with_mask(_unmerged(y, (*steps, *y.shape[1:])), mask)

        return nest.map_leaves(spread, self.layer(nest.pack(inputs, merged)))


def _unmerged(y: Any, shape: Shape) -> Any:
    """With its first axis split. Probabilities keep their logits, for a cross-entropy."""
    reshaped = y.reshape(shape)
    renamed = {"sigmoid": "sigmoid"} | {
        f"softmax {i}": f"softmax {i + 1}" for i in range(1, y.ndim)
    }
    for before, after in renamed.items() if ops.is_tensor(y) else ():
        if (logits := tags.logits_of(y, before)) is not None:
            tags.note_logits(reshaped, after, logits.reshape(shape))
    return reshaped


def _with_mask(x: Any, mask: Tensor | None) -> Any:
    """Strings carry no mask."""
    return x if mask is None or not ops.is_tensor(x) else tags.with_mask(x, mask)


def _unit(vector: Tensor) -> Tensor:
    return vector / ops.maximum(ops.sqrt(ops.sum(vector * vector)), 1e-7)


@family.register
class SpectralNormalization(Wrapper, built_in=True):
    """While training, divides the kernel of `layer` by its largest singular value before each use.

    Args:
        layer: One that has a `kernel` or `embeddings`.
        power_iterations: How often each call refines the running estimate of that value.

    >>> dense = layers.Dense(1, kernel_initializer=kerasish.initializers.Constant(3.0))
    >>> y = layers.SpectralNormalization(dense)(np.ones((1, 4)), training=True)
    >>> print(dense.kernel.numpy().ravel())  # Its length was 6.
    [0.5 0.5 0.5 0.5]
    """

    _kerasish_warns_of_lost_mask = False  # The layer inside does.
    _kerasish_normalized_at = 0

    def __init__(
        self, layer: Layer, power_iterations: int = 1, **kwargs: Unpack[LayerOptions]
    ) -> None:
        super().__init__(layer, **kwargs)
        self.power_iterations = checks.integer(self, "power_iterations", power_iterations)
        self.autocast = self.autocast and layer.autocast

    def build(self, input_shape: Shape = None) -> None:
        super().build(input_shape)
        kernel = getattr(self.layer, "kernel", getattr(self.layer, "embeddings", None))
        if kernel is None:
            raise checks.refuse(self, "layer", self.layer, "one that has a kernel or embeddings")
        self.kernel, first = kernel, initializers.TruncatedNormal(stddev=0.02)
        self.vector_u = self.add_weight(
            (1, kernel.shape[-1]), first, kernel.dtype, trainable=False, name="vector_u"
        )

    def _normalize(self) -> None:
        kernel, before = ops.stop_gradient(self.kernel), ops.stop_gradient(self.vector_u)
        matrix, u = ops.reshape(kernel, (-1, kernel.shape[-1])), before
        for _ in range(self.power_iterations):
            image = ops.matmul(_unit(ops.matmul(u, ops.transpose(matrix))), matrix)
            u = _unit(image)
        largest = ops.sum(image * u)
        # A kernel of zeros has no direction, and the estimate could never leave zero again.
        self.vector_u.assign(ops.where(largest > 0, u, before))
        self.kernel.assign(kernel / ops.where(largest > 0, largest, 1.0))

    def _is_first_use(self) -> bool:
        """In a model's call. The gradient of an earlier use needs the kernel as it was."""
        running, before = context.call, self._kerasish_normalized_at
        self._kerasish_normalized_at = running.stamp if running else 0
        if context.transaction:
            context.transaction.on_rollback(
                lambda: vars(self).update(_kerasish_normalized_at=before)
            )
        return running is None or running.stamp != before

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if training and once("normalizes", self._is_first_use):
            with context.setting(autocast=None):
                self._normalize()
        return self.layer(inputs)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kerasish_normalized_at": 0}
