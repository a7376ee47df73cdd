"""Dense, Activation, Identity and Lambda, and what other layers share with them."""

import inspect
import threading
from collections.abc import Callable
from typing import Any, Self, Unpack

from kerasish import activations, constraints, initializers, ops, regularizers
from kerasish.adapters.adapter import Adapter
from kerasish.backend.selection import kernels
from kerasish.base import checks, closures, fast_paths, keras_objects, nest, registry
from kerasish.base.built_in import is_built_in
from kerasish.base.context import context
from kerasish.base.errors import describe, warn
from kerasish.base.options import LayerOptions, RegularizedLayerOptions
from kerasish.base.types import Activation as ActivationLike
from kerasish.base.types import Config, Identifier, Nest, Shape, Tensor
from kerasish.graph.boundary import call_user_code
from kerasish.graph.symbol import KerasTensor, shapes_of
from kerasish.layers.adaptable import Quantizable, last_axis_letters
from kerasish.layers.layer import Layer, family
from kerasish.layers.shape_checks import check_size, wrong_shape
from kerasish.tracking.variable import Variable

__all__ = ["Activation", "Dense", "Identity", "Lambda"]


class KernelLayer(Layer, built_in=True):
    """A linear map by a kernel, then a bias, then an activation."""

    kernel: Any  # A variable, or an adapter in its place.
    kernel_initializer: Any
    kernel_regularizer: Any
    kernel_constraint: Any
    _kerasish_gives_new_memory = True
    _kernel_options = "kernel"  # How the names of the kernel's options start.

    def __init__(
        self,
        activation: ActivationLike,
        use_bias: bool,
        kernel_initializer: Identifier,
        bias_initializer: Identifier,
        kernel_regularizer: Identifier,
        bias_regularizer: Identifier,
        activity_regularizer: Identifier,
        kernel_constraint: Identifier,
        bias_constraint: Identifier,
        **kwargs: Any,
    ) -> None:
        super().__init__(activity_regularizer=activity_regularizer, **kwargs)
        self.activation, self.use_bias = activations.get(activation), use_bias
        set_weight_options(
            self, self._kernel_options, kernel_initializer, kernel_regularizer, kernel_constraint
        )
        set_weight_options(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    def _activate(self, y: Tensor) -> Tensor:
        """Applies the activation to a result that nothing else refers to."""
        activation = self.activation
        if activation is activations.relu and fast_paths.enabled:
            return kernels.relu_in_place(y)
        return activations.apply(activation, y)


def set_weight_options(
    layer: Layer,
    name: str,
    initializer: Identifier,
    regularizer: Identifier,
    constraint: Identifier,
) -> None:
    """Sets the layer's `<name>_initializer`, `<name>_regularizer` and `<name>_constraint`."""
    setattr(layer, f"{name}_initializer", initializers.get(initializer))
    setattr(layer, f"{name}_regularizer", regularizers.get(regularizer))
    setattr(layer, f"{name}_constraint", constraints.get(constraint))


def add_named_weight(layer: Layer, name: str, shape: Shape, options: str | None = None) -> Variable:
    """A weight made with the layer's `<name>_initializer`, `_regularizer` and `_constraint`."""
    kinds = "initializer", "regularizer", "constraint"
    settings = {kind: getattr(layer, f"{options or name}_{kind}", None) for kind in kinds}
    return layer.add_weight(shape, name=name, **settings)  # type: ignore[arg-type]


@family.register
class Dense(KernelLayer, Quantizable, built_in=True):
    """Computes `activation(x @ kernel + bias)` over the last axis.

    Shapes: `(..., features)` in, `(..., units)` out.

    Args:
        units: Width of the output.

    >>> layer = layers.Dense(3, activation="relu")
    >>> tuple(layer(np.ones((2, 5))).shape)
    (2, 3)
    >>> layer.kernel.shape
    (5, 3)
    """

    supports_masking = True

    def __init__(
        self,
        units: int,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        activity_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: Any = None,
        **kwargs: Unpack[RegularizedLayerOptions],
    ) -> None:
        super().__init__(
            activation, use_bias, kernel_initializer, bias_initializer, kernel_regularizer,
            bias_regularizer, activity_regularizer, kernel_constraint, bias_constraint, **kwargs,
        )  # fmt: skip
        self._set_adapters(lora_rank, lora_alpha, quantization_config)
        self.units = checks.integer(
            self, "units", units, fix="Pass the output width, as in Dense(64)."
        )

    def build(self, input_shape: Shape) -> None:
        features = check_size(self, input_shape, -1, None)
        if self.units == 1 and self.activation is activations.softmax:
            warn(f"{describe(self)}: a softmax over one unit is always 1. Use 'sigmoid' instead.")
        self._add_kernel("kernel", (features, self.units), self.kernel_initializer)
        self.bias = add_named_weight(self, "bias", (self.units,)) if self.use_bias else None
        self._add_lora(self.lora_rank)

    def _kerasish_scale_axes(self) -> tuple[int | None, ...]:
        return (1,)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if len(input_shape) < 2:
            fix = "For one feature pass x[:, None], and for one sample x[None]."
            raise wrong_shape(self, input_shape, "(batch, ..., features)", fix)
        check_size(self, input_shape, -1, self.kernel.shape[0] if self.built else None)
        return (*input_shape[:-1], self.units)

    def call(self, inputs: Tensor) -> Tensor:
        kernel, bias, running = self.kernel, self.bias, context.call
        # What `ops.linear` would do to these is a tenth of a small model's step.
        is_plain = running and not running.in_user_code and kernels.is_tensor(inputs)
        if is_plain and type(kernel) is Variable and (bias is None or type(bias) is Variable):
            matrix = kernel.__kerasish_tensor__()
            if inputs.dtype == matrix.dtype:
                offset = None if bias is None else bias.__kerasish_tensor__()
                return self._activate(kernels.linear(inputs, matrix, offset))
        elif isinstance(kernel, Adapter):
            y = kernel.product(ops.cast(inputs, self.compute_dtype), last_axis_letters(inputs))
            return self._activate(y if bias is None else ops.add(y, bias))
        return self._activate(ops.linear(inputs, kernel, bias))


class ReadyLayer(Layer, built_in=True):
    """Built from the start, as in Keras, unless it has a `build` or is a subclass of the user's."""

    def _kerasish_constructed(self) -> None:
        super()._kerasish_constructed()
        if is_built_in(type(self)) and not self._kerasish_makes_weights():
            self.built = True


class SameShapeLayer(ReadyLayer, built_in=True):
    """A layer whose output has the shape and the mask of its input."""

    supports_masking = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@family.register
class Activation(SameShapeLayer, built_in=True):
    """Applies an activation, given by name or as a function.

    Args:
        activation: A name such as "relu", or a function of one tensor.

    >>> layers.Activation("relu")(np.array([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    def __init__(self, activation: ActivationLike, **kwargs: Unpack[LayerOptions]) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Tensor) -> Tensor:
        return activations.apply(self.activation, ops.cast(inputs, self.compute_dtype))


@family.register
class Identity(ReadyLayer, built_in=True):
    """Returns its input, which may be a nest of tensors.

    It stands in for a layer that is switched off, or gives a model's output a name.

    >>> layers.Identity(name="score")(np.array([1.0, 2.0])).tolist()
    [1.0, 2.0]
    """

    supports_masking = True
    _kerasish_passes_ids = True

    def call(self, inputs: Nest) -> Nest:
        return inputs


@family.register
class Lambda(Layer, built_in=True):
    """Applies a function that has no weights.

    Args:
        function: Takes the input, and `training` or `mask` if it names them.
        output_shape: Of one sample, or a function of the input's shape. Needed only where a call on
            zeros cannot tell it.
        mask: The output's mask, or a function of the inputs and their mask.
        arguments: More keyword arguments for `function`.

    >>> layers.Lambda(lambda x, by: x * by, arguments={"by": 2})(np.array([1.0, 2.0])).tolist()
    [2.0, 4.0]
    """

    _kerasish_wraps_user_code = _kerasish_passes_ids = True

    def __init__(
        self,
        function: Callable[..., Nest],
        output_shape: Any = None,
        mask: Any = None,
        arguments: Config | None = None,
        **kwargs: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**kwargs)
        if not callable(function):
            raise checks.refuse(self, "function", function, "a callable")
        for value in closures.named_by(function):
            keras_objects.check(self, value)
        self.function, self.mask, self.arguments = function, mask, arguments or {}
        self._stated_shape = output_shape
        self.supports_masking = self._kerasish_makes_mask = mask is not None
        named = checks.keywords_of(function)[0] if inspect.isfunction(function) else frozenset()
        self._context = sorted(named & {"training", "mask"})

    def call(self, inputs: Nest, mask: Nest = None, training: bool | None = None) -> Nest:
        context = {"training": training, "mask": mask}
        keywords = {name: context[name] for name in self._context} | self.arguments
        before = Variable.trainable_made.get(threading.get_ident())
        outputs = call_user_code(self.function, inputs, **keywords)
        if Variable.trainable_made.get(threading.get_ident()) != before and not isinstance(
            self.function, Layer
        ):
            raise ValueError(
                f"{describe(self)}: its function makes weights, which would be new at every call "
                "and never trained. Subclass Layer instead."
            )
        return outputs

    def compute_mask(self, inputs: Nest, mask: Nest = None) -> Nest:
        return call_user_code(self.mask, inputs, mask) if callable(self.mask) else self.mask

    def compute_output_spec(self, inputs: Nest, **kwargs: Any) -> Nest:
        if self._stated_shape is None:
            return super().compute_output_spec(inputs, **kwargs)
        shape = self._stated_shape
        if callable(shape):
            shape = shape(shapes_of(inputs))
        else:
            batch = nest.flatten(inputs)[0].shape[0]
            shape = (shape,) if checks.is_int(shape) else shape
            shape = nest.map_leaves(lambda sample: (batch, *sample), shape, nest.is_shape)
        self.built = True
        dtype = self.compute_dtype
        return nest.map_leaves(lambda sizes: KerasTensor(sizes, dtype), shape, nest.is_shape)

    @classmethod
    def from_config(
        cls, config: Config, custom_objects: Config | None = None, safe_mode: bool | None = None
    ) -> Self:
        """`safe_mode=False` runs the bytecode in a config of Keras's, or in one from a file."""
        with registry.custom_object_scope(custom_objects), registry.safety(safe_mode):
            return super().from_config(config)

    def get_config(self) -> Config:
        return super().get_config() | {"output_shape": registry.serialize(self._stated_shape)}
