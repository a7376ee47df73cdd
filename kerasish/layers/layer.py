"""The base class of layers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kerasish import regularizers
from kerasish.backend.selection import kernels
from kerasish.base import checks, dtypes, naming, nest, policies, registry, signatures, text
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import Configurable, is_constructed
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.options import layer_constructor, typed_as
from kerasish.base.properties import soft_property
from kerasish.base.signatures import replace_method
from kerasish.base.spellings import FIRST_WEIGHTS
from kerasish.base.types import Config, DType, Identifier, Nest, Shape, Tensor
from kerasish.data import frames
from kerasish.data.arrays import is_plain_list
from kerasish.graph import casting, probing, tracing
from kerasish.graph.boundary import as_user_code, call_given, for_user_code, plain
from kerasish.graph.dry_run import for_real
from kerasish.graph.symbol import KerasTensor, is_symbol, shapes_of
from kerasish.layers import building, calling, columns, connecting, edits, precision
from kerasish.layers.build_configs import BuildConfigs
from kerasish.layers.keras2 import Keras2Layer
from kerasish.layers.quantizing import QuantizationMembers
from kerasish.layers.state import LayerState, StandingLoss, has_users_mask, require_init, traits_of
from kerasish.ops import checkpointing
from kerasish.tensors.convert import as_tensor, numeric_array
from kerasish.tracking import layer_utils, paths, stateless, structure
from kerasish.tracking.containers import layers_of
from kerasish.tracking.torch_methods import TorchMethods
from kerasish.tracking.trackable import descend, survey
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import adopt, release_assigned

family = registry.Family("layer", "keras.layers")
serialize, deserialize = registry.renaming(registry.serialize, "layer"), family.deserialize

_KEPT_IN_COPIES = "first_call", "build_shapes", "standing_losses", "added_metrics"


class Layer(
    Keras2Layer, BuildConfigs, QuantizationMembers, TorchMethods, Configurable, built_in=True
):
    """A computation and the weights that it uses.

    A subclass makes weights in `__init__` or in `build(input_shape)`, and computes in `call`. The
    layers and variables on its attributes are its own. `call` may take `training` and `mask`.

    Args:
        activity_regularizer: A penalty on the output that is added to the loss, divided by the
            batch size.
        trainable: False freezes it, so that training leaves its weights as they are.
        dtype: Of its weights and its computation; or a policy, such as "mixed_bfloat16". By default
            that of the layer that makes it, or else the global policy.
        autocast: Whether float inputs are cast to `compute_dtype`.
        name: By default made from the class's name.

    >>> class Scale(layers.Layer):
    ...     def build(self, input_shape):
    ...         self.factor = self.add_weight(input_shape[-1:], "ones", name="factor")
    ...     def call(self, x):
    ...         return x * self.factor
    >>> layer = Scale()
    >>> layer(np.array([[1.0, 2.0]])).tolist(), layer.count_params()
    ([[1.0, 2.0]], 2)
    """

    supports_masking = False  # True hands the input's mask on to the output.
    supports_jit = True  # False keeps the steps of a model that has it from being compiled.
    activity_regularizer: Any = None

    # What built-in layers say about themselves.
    _kerasish_takes_list = False
    _kerasish_takes_text = False
    _kerasish_keeps_dtype = False
    _kerasish_takes_ids = False
    _kerasish_passes_ids = False  # Under a 16-bit policy, it leaves wide inputs as they are.
    _kerasish_needs_32_bits = False  # Under a 16-bit policy, only its result is narrow.
    _kerasish_wraps_user_code = False
    _kerasish_runs_trace = False  # Whether its `call` replays a saved graph, which may do anything.
    _kerasish_gives_new_memory = False  # Whether its output is never a view of an input.
    _kerasish_only_reads_lists = False  # Whether `call` neither changes nor returns its input list.
    _kerasish_warns_of_lost_mask = True
    _kerasish_hands_options_down = False  # Whether its regularizers are for its layers' weights.
    _kerasish_input_spec: Any = None
    _kerasish_policy_map: Any = None  # The `DTypePolicyMap` that its policy was found in.
    _kerasish_remat: Any = None  # What says when it is recomputed: see remat.py.

    @typed_as(layer_constructor)
    def __init__(
        self,
        *,
        activity_regularizer: Identifier = None,
        trainable: bool = True,
        dtype: DType = None,
        autocast: bool = True,
        name: str | None = None,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise ValueError(f"{type(self).__name__}: got name={name!r}, expected a string.")
        if trainable not in (True, False):
            raise checks.refuse(type(self).__name__, "trainable", trainable, "a bool")
        checkpointing.prepare()
        self._kerasish_state = LayerState(traits_of(type(self)))
        if make_rule := context.remat_rule:
            self._kerasish_remat = make_rule()
        self._dtype_policy = policies.get(dtype)
        policies.hand_down(self._dtype_policy)
        precision.settle(self)
        self._kerasish_ledger.trainable = bool(trainable)
        self.name = name or naming.generate_name(type(self).__name__)
        self.built, self.autocast = False, autocast
        self.activity_regularizer = regularizers.get(activity_regularizer)
        if FIRST_WEIGHTS in vars(self):
            building.GivenWeights(vars(self).pop(FIRST_WEIGHTS)).wait_at(self)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.build, "tracked"):
            replace_method(cls, "build", building.tracked_build)
        if "compute_output_spec" in vars(cls):
            replace_method(cls, "compute_output_spec", building.inside_layer)
        if "__call__" in vars(cls) and not is_built_in(cls):
            replace_method(cls, "__call__", as_user_code)
        if "_kerasish_makes_mask" not in vars(cls) and has_users_mask(cls):
            cls._kerasish_makes_mask = True

    _kerasish_makes_mask: Any = False  # Whether it may give a mask when it gets none.

    def _kerasish_constructed(self) -> None:
        require_init(self)
        release_assigned(self)
        building.freeze_new_parts(self, self._kerasish_ledger.made_at)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_kerasish") and is_constructed(self):
            if name == "_name" and is_built_in(type(self)):  # How tf.keras's layers are renamed.
                name = "name"
            value, state = edits.edited(self, name, value), self._kerasish_state
            if context.call and not state.build_depth and name not in state.set_in_call:
                state.set_in_call |= {name}
            if context.is_by_hand:
                self._kerasish_ledger.edited |= {name}
        super().__setattr__(name, value)

    # --- What a subclass defines.

    @building.tracked_build
    def build(self, input_shape: Shape) -> None:
        """Makes the weights. It runs before the first call, or can be called with a shape."""

    def call(self, *args: Any, **kwargs: Any) -> Nest:
        """The computation, which a subclass defines.

        Call the layer itself, as `layer(x)`, and not this method: that builds it, casts the inputs
        and hands masks on. If this method names `training` or `mask`, it gets the enclosing call's
        mode or the input's mask.
        """
        raise NotImplementedError(f"{describe(self)} has no `call`. Define call(self, inputs).")

    def compute_output_shape(self, *args: Shape, **kwargs: Shape) -> Shape:
        """The output's shape for inputs of these shapes. By default found by a call on zeros."""
        args, named = nest.map_leaves(KerasTensor, ([*args], kwargs), _is_one_shape)
        if not args and len(named) == 1:
            args, named = tuple(named.values()), {}
        named = {name.removesuffix("_shape"): spec for name, spec in named.items()}
        return shapes_of(probing.probe(self, *args, **named))

    def _kerasish_mask(
        self, inputs: Nest, mask: Nest = None, *, previous_mask: Nest = None
    ) -> Nest:
        """The output's mask. `previous_mask` is Keras 3's name for the input's."""
        mask = previous_mask if mask is None else mask
        return mask if self.supports_masking else None

    compute_mask: Callable[..., Any] = _kerasish_mask  # A subclass's need not take that keyword.

    # --- Calls.

    __call__: Callable[..., Any] = calling.call_layer

    @building.inside_layer
    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        """Symbolic outputs for symbolic inputs. It builds the layer, but adds to no graph."""
        return connecting.output_spec(self, args, kwargs)

    def symbolic_call(self, *args: Any, **kwargs: Any) -> Nest:
        """A call that adds to a graph. The layer itself does so when it gets symbolic tensors."""
        return connecting.connect(self, args, kwargs)

    def rematerialized_call(
        self, layer_call: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Callable[..., Any]:
        """`layer_call`, recomputed in the backward pass if this layer was marked for that."""
        return partial(checkpointing.recomputed, layer_call) if self._kerasish_remat else layer_call

    def stateless_call(
        self,
        trainable_variables: Sequence[Any],
        non_trainable_variables: Sequence[Any],
        *args: Any,
        return_losses: bool = False,
        **kwargs: Any,
    ) -> tuple:
        """A call with these values for its variables, which stay as they are.

        Returns the outputs, the non-trainable variables' new values and, if asked, the losses.
        """
        building.require_built(self, "make a stateless_call")
        others = self.non_trainable_variables
        with stateless.scope_for(
            self,
            trainable_variables=(self.trainable_variables, trainable_variables),
            non_trainable_variables=(others, non_trainable_variables),
        ) as scope:
            outputs = self(*args, **kwargs)
            losses = [self.losses] if return_losses else []
        return outputs, scope.values_of(others), *losses

    def _kerasish_inputs_as_arrays(self, inputs: Nest) -> Nest:
        """Makes arrays of what a user wrote as lists of numbers, and of frames."""
        if frames.holds_frame(inputs, frames.is_table):
            inputs = columns.as_arrays(self, inputs)
        return nest.map_leaves(_as_array_if_list, inputs, is_plain_list)

    def _kerasish_output_dtype(self, input_dtypes: Sequence[str]) -> str:
        return input_dtypes[0] if self._kerasish_keeps_dtype else self.compute_dtype

    def _kerasish_narrowed(self, outputs: Nest) -> Nest:
        return precision.narrowed(outputs, self.compute_dtype)

    def _kerasish_makes_weights(self) -> bool:
        return self._kerasish_state.traits.defines_build

    # --- Weights.

    def add_weight(
        self,
        shape: Shape = None,
        initializer: Identifier = None,
        dtype: DType = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: Identifier = None,
        constraint: Identifier = None,
        aggregation: str = "none",
        name: str | None = None,
        overwrite_with_gradient: bool = False,
        layout: None = None,
    ) -> Variable:
        """A new weight of this layer. Call it in `build` or in `__init__`.

        Args:
            shape: By default that of a scalar, or of the array given as `initializer`.
            initializer: A name, an `Initializer`, or the first value. By default Glorot-uniform for
                floats, and else zeros.
            dtype: By default the layer's.
            trainable: Whether gradients change it. False suits statistics and counters.
            autocast: Whether a 16-bit layer's `call` reads it in that layer's compute dtype.
            regularizer: Gives a penalty that is added to the loss.
            constraint: Applied after each optimizer update.
            aggregation, layout: As for `Variable`.
            name: The end of its path.
            overwrite_with_gradient: Only False is accepted.
        """
        require_init(self)
        dtype = dtypes.standardize_dtype(dtype or self.dtype)
        if initializer is None:
            initializer = "glorot_uniform" if dtype in dtypes.FLOATS else "zeros"
        if shape is None and (isinstance(initializer, str | dict) or callable(initializer)):
            shape = ()
        try:
            with for_real():
                variable = Variable(
                    initializer,
                    shape,
                    dtype,
                    trainable,
                    autocast,
                    aggregation,
                    name,
                    regularizer=regularizer,
                    constraint=constraint,
                    layout=layout,
                )
        except ValueError as error:
            raise ValueError(f"{describe(self)}: {error}") from None
        variable.overwrite_with_gradient = overwrite_with_gradient
        variable.path = f"{paths.path_of(self)}/{variable.name}"
        return adopt(self, variable)

    def add_variable(self, *args: Any, **kwargs: Any) -> Variable:
        """The same as `add_weight`."""
        return self.add_weight(*args, **kwargs)

    def get_weights(self) -> list[np.ndarray]:
        """Copies of the weights' values, in the order of `weights`."""
        return [np.array(variable) for variable in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """The inverse of `get_weights`. If any array does not fit, none is assigned."""
        variables = self.weights
        if len(weights) != len(variables):
            advice = "" if self.built else " It is not built yet: call it on a batch first."
            raise ValueError(
                f"{describe(self)}: got {len(weights)} arrays, expected {len(variables)}.{advice}"
            )
        values = [  # All of a sharded model might not fit on the device.
            x if variable.is_sharded and type(x) is np.ndarray else as_tensor(x, variable.dtype)
            for x, variable in zip(weights, variables, strict=True)
        ]
        for value, variable in zip(values, variables, strict=True):
            if tuple(value.shape) != variable.shape:
                raise ValueError(
                    f"{describe(self)}: got shape {tuple(value.shape)} for {variable.path!r}, "
                    f"expected {variable.shape}. No weight was changed."
                )
        # Copies, in case some are this layer's own weights in another order.
        values = [
            kernels.copy(v) if isinstance(x, Variable) else v
            for x, v in zip(weights, values, strict=True)
        ]
        for value, variable in zip(values, variables, strict=True):
            variable.assign(value)

    def count_params(self) -> int:
        """The number of values in its weights, trainable or not. It has to be built."""
        building.require_built(self, "count its parameters")
        return layer_utils.count_params(self.weights)

    @soft_property
    def layers(self) -> list["Layer"]:
        """The layers directly inside this one."""
        return edits.Listing(layers_of(self))

    # --- Losses and metrics.

    def add_loss(self, loss: Any) -> None:
        """Adds a term to the loss: a tensor, from inside `call`; or a function that gives one."""
        state, running = self._kerasish_state, context.call
        last = state.last_call
        for term in nest.flatten(loss):
            if callable(term):
                state.standing_losses.append(StandingLoss(term))
                structure.changed()
            elif is_symbol(term) or (running is None and (state.build_depth or not last.stamp)):
                raise ValueError(
                    f"{describe(self)}: add_loss got a tensor outside `call`, where it would not "
                    "follow the weights. Call add_loss inside `call`, or pass a function."
                )
            elif running is None:
                last.losses += ((last.stamp, casting.widened(plain(as_tensor(term)))),)
            elif running.stamp:
                if last.losses and last.losses[-1][0] != running.stamp:
                    last.losses = ()
                last.stamp, term = running.stamp, casting.widened(plain(as_tensor(term)))
                last.losses += ((running.stamp, term),)
                tracing.afterwards(lambda: setattr(last, "losses", ()))
                running.losses.append((self, term))
                if (scope := context.stateless) is not None and scope.collect_losses:
                    scope.losses.append(for_user_code(term))

    @property
    def losses(self) -> list[Tensor]:
        """What the last call added here and below, then the trainable weights' penalties."""
        with context.setting(autocast=None):
            terms = self._kerasish_loss_terms()
        is_for_user = context.call is None or context.call.in_user_code
        return for_user_code(terms) if is_for_user else [*map(plain, terms)]

    def _kerasish_loss_terms(self) -> list[Tensor]:
        terms, called_at = [], {id(self): 0}
        for _, owner, holdings in survey(self):
            stamp = called_at[id(owner)]
            if isinstance(owner, Layer):
                state = owner._kerasish_state
                stamp = max(stamp, state.last_call.stamp)
                terms += [term for made, term in state.last_call.losses if made >= stamp]
                terms += [as_tensor(call_given(compute)) for compute in state.standing_losses]
            called_at |= {id(item): stamp for _, item in holdings}
        regularized = (v for v in self.trainable_weights if v.regularizer is not None)
        terms += [penalty_of(v) for v in regularized]
        return terms

    @property
    def metrics(self) -> list[Any]:
        """The metrics on its attributes and its sub-layers'."""
        held = []
        for _, owner, holdings in survey(self):
            held += [item for _, item in holdings]
            held += owner._kerasish_state.added_metrics.values() if isinstance(owner, Layer) else ()
        return layer_utils.unique(item for item in held if hasattr(item, "update_state"))

    @soft_property
    def metrics_variables(self) -> list[Variable]:
        """The state of `metrics`."""
        return layer_utils.unique(v for metric in self.metrics for v in metric.variables)

    # --- Facts.

    @soft_property
    def path(self) -> str | None:
        """Its name under those of the layers that built it. None until it is built or called."""
        return None if self._kerasish_ledger.parent_path is None else paths.path_of(self)

    @soft_property
    def call_signature_parameters(self) -> list[str]:
        """The names of the parameters of `call`, without `self`."""
        return list(signatures.signature(type(self).call).parameters)[1:]

    @soft_property
    def input_dtype(self) -> str:
        """What float inputs are cast to."""
        return self.compute_dtype

    @property
    def dtype(self) -> str:
        """The dtype of its weights."""
        return self._dtype_policy.variable_dtype

    variable_dtype = dtype

    @property
    def compute_dtype(self) -> str:
        """The dtype that it computes in. Under a mixed policy it is narrower than `dtype`."""
        return self._kerasish_state.compute_dtype

    @property
    def _kerasish_inner_dtype(self) -> str:
        return self._kerasish_state.inner_dtype

    @property
    def dtype_policy(self) -> policies.DTypePolicy:
        """The policy that gives `dtype` and `compute_dtype`. A name or a policy can be assigned."""
        return self._dtype_policy

    @dtype_policy.setter
    def dtype_policy(self, policy: DType) -> None:
        precision.change_policy(self, policies.get(policy))

    @property
    def input_spec(self) -> Any:
        """An `InputSpec`, or a list of them, that its inputs are checked against, or None."""
        return self._kerasish_input_spec

    @input_spec.setter
    def input_spec(self, spec: Any) -> None:
        self._kerasish_input_spec = spec
        if "_kerasish_state" in vars(self):
            self._kerasish_state.accepted = None

    def _kerasish_first_node(self, wanted: str) -> Any:
        if not self._kerasish_state.nodes:
            raise AttributeError(
                f"{describe(self)} has no {wanted}, since it has not been called on a symbolic "
                "tensor. Build the model from an Input."
            )
        return self._kerasish_state.nodes[0]

    @property
    def input(self) -> Nest:
        """The symbolic input of its first call in a graph."""
        inputs = self._kerasish_first_node("input").inputs or [self.output]
        return inputs[0] if len(inputs) == 1 else list(inputs)

    @property
    def output(self) -> Nest:
        """The symbolic output of its first call in a graph."""
        return nest.map_leaves(lambda x: x, self._kerasish_first_node("output").outputs)

    def get_config(self) -> Config:
        """The constructor's arguments, from which `from_config` makes a layer like it.

        They are recorded as the layer is made, so a subclass seldom needs to override this.
        """
        config = super().get_config()
        options = {k: x for k, x in edits.weight_options(self).items() if k in config}
        return config | registry.serialize(options) | self._kerasish_common_config()

    def _kerasish_common_config(self) -> Config:
        policy = (
            self._dtype_policy if self._kerasish_policy_map is None else self._kerasish_policy_map
        )
        dtype = registry.serialize(policy) if isinstance(policy, Mapping) else policy.name
        return {"name": self.name, "trainable": self.trainable, "dtype": dtype}

    def __repr__(self) -> str:
        return f"<{describe(self)}, built={getattr(self, 'built', False)}>"

    def __getstate__(self) -> dict[str, Any]:
        # Nodes lead to other models' layers. A network gives its own back to its copy.
        state = self._kerasish_state
        kept = {name: getattr(state, name) for name in _KEPT_IN_COPIES}
        kept["set_in_call"] = state.set_in_call
        attributes = {name: _without_history(value) for name, value in vars(self).items()}
        return attributes | {"_kerasish_state": kept}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if isinstance(attributes["_kerasish_state"], tuple):
            attributes = _from_version_1(attributes)
        state = LayerState(traits_of(type(self)), **attributes["_kerasish_state"])
        vars(self).update(attributes, _kerasish_state=state)
        precision.settle(self)


def _from_version_1(attributes: dict[str, Any]) -> dict[str, Any]:
    """Format version 1 pickled the state as a tuple, and what waits to be restored in 3 places."""
    first_call, shapes, load, losses, metrics = attributes["_kerasish_state"]
    ledger, given = attributes["_kerasish_ledger"], attributes.pop(FIRST_WEIGHTS, None)
    waiting = None if given is None else building.GivenWeights(given), *ledger.pending, load
    ledger.pending = tuple(restore for restore in waiting if restore is not None)
    kept = dict(zip(_KEPT_IN_COPIES, (first_call, shapes, losses, metrics), strict=True))
    return attributes | {"_kerasish_state": kept}


def _is_one_shape(value: Nest) -> bool:
    return nest.is_shape(value) and (isinstance(value, tuple) or bool(value))


def _as_array_if_list(value: Any) -> Any:
    is_array_like = isinstance(value, list | tuple) or hasattr(value, "to_numpy")
    if not is_array_like:
        return value
    strings = text.as_text(value)
    return numeric_array(value, "an input") if strings is None else strings


def _without_history(value: Any) -> Any:
    """An output that `call` kept on an attribute cannot be copied with its history."""
    return kernels.stop_gradient(value) if getattr(value, "grad_fn", None) else value


def penalty_of(variable: Variable) -> Tensor:
    assert variable.regularizer is not None
    return plain(as_tensor(call_given(variable.regularizer, variable.value)))


def layers_in(root: Layer) -> list[Layer]:
    """`root` and every layer inside it, at any depth."""
    return [item for _, item in descend(root) if isinstance(item, Layer)]
