"""The graph of a functional model, and how real inputs are matched to it."""

from collections import Counter
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, fast_paths, keras1, naming, nest, text
from kerasish.base.errors import describe, warn
from kerasish.base.spellings import DECLARED_INPUT
from kerasish.base.types import Nest, Tensor
from kerasish.base.value_checks import check, values_are_readable
from kerasish.graph import tags
from kerasish.graph.plan import Plan, in_keras_order, nodes_between
from kerasish.graph.size_checks import checked
from kerasish.graph.symbol import KerasTensor, is_symbol
from kerasish.graph.tracing import is_tracing
from kerasish.layers.embedding import Embedding
from kerasish.layers.layer import Layer
from kerasish.models import rewrites
from kerasish.ops.arguments import first_fractional
from kerasish.tensors import originals
from kerasish.tensors.convert import as_tensor, cast_if_exact
from kerasish.tracking.layer_utils import unique
from kerasish.tracking.trackable import descend
from kerasish.tracking.variable import Variable


def _symbols(owner: object, structure: Nest, what: str) -> list[KerasTensor]:
    leaves = nest.flatten(structure)
    for leaf in leaves or [structure]:
        if not is_symbol(leaf):
            fix = (
                "Call it on a tensor: Dense(8)(x)."
                if isinstance(leaf, Layer)
                else "Start from kerasish.Input."
            )
            raise ValueError(
                f"{describe(owner)}: got {leaf!r:.80} in {what}, expected symbolic tensors. {fix}"
            )
    return leaves


def is_optional(symbol: KerasTensor) -> bool:
    """Whether it is an `Input` that may be None."""
    node = symbol.node
    return node is not None and not node.inputs and getattr(node.operation, "optional", False)


class Graph:
    """The nodes between some inputs and some outputs.

    Args:
        strict: Whether real inputs must have the inputs' shapes, and are cast to their dtypes.
        side_outputs: Computed too, but not returned.
    """

    def __init__(
        self,
        owner: object,
        inputs: Nest,
        outputs: Nest,
        strict: bool = True,
        side_outputs: tuple = (),
    ) -> None:
        flat_inputs = _symbols(owner, inputs, "inputs")
        flat_outputs = _symbols(owner, outputs, "outputs")
        if len(unique(flat_inputs)) != len(flat_inputs):
            raise ValueError(
                f"{describe(owner)}: got the same tensor twice in inputs. List it once."
            )
        try:
            main, met = nodes_between(flat_inputs, flat_outputs)
            nodes, _ = nodes_between(flat_inputs, [*flat_outputs, *side_outputs])
        except ValueError as error:
            raise ValueError(f"{describe(owner)}: {error}") from None
        used = set(main)
        unused = [
            x.node for x in flat_inputs if x.node and not x.node.inputs and x.node not in used
        ]
        # First among the attributes, so that pickle meets each node after those that it depends on.
        self.nodes = unique(nodes + unused)
        self.operations = in_keras_order(main + unused, unused + met)
        self.operations = unique([*self.operations, *(node.operation for node in nodes)])
        self.layers = [operation for operation in self.operations if isinstance(operation, Layer)]
        keras1.refuse_mixture(owner, lambda: (x for y in self.layers for _, x in descend(y)))
        arguments = nest.flatten([(node.args, node.kwargs) for node in nodes])
        self.variables = unique(
            x
            for x in arguments
            if isinstance(x, Variable) and not hasattr(x, "_kerasish_not_of_graphs")
        )
        self.flat_inputs, self.flat_outputs, self.strict = flat_inputs, flat_outputs, strict
        self.inputs = nest.pack(inputs, flat_inputs)
        # As in Keras, a list of one output is that output.
        is_lone = isinstance(outputs, list | tuple) and len(flat_outputs) == 1
        self.outputs = flat_outputs[0] if is_lone else nest.pack(outputs, flat_outputs)
        self.plan = checked(rewrites.rewritten(Plan(flat_inputs, nodes, flat_outputs)), nodes)
        self.accepted: list[Any] = [None] * len(flat_inputs)
        for name, count in Counter(layer.name for layer in self.layers).items():
            if count > 1:
                raise ValueError(
                    f"{describe(owner)}: {count} of its layers are named {name!r}. "
                    "Give each its own name."
                )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"accepted": [None] * len(self.flat_inputs)}

    @property
    def output_names(self) -> list[str]:
        counts: Counter[str] = Counter()
        names = (x.node.operation.name if x.node else "output" for x in self.flat_outputs)
        return [naming.numbered(name, counts) for name in names]

    def match(self, owner: object, given: Nest) -> list[Any]:
        """`given` in the order of `flat_inputs`."""
        count, expects_dict = len(self.flat_inputs), isinstance(self.inputs, dict)
        if isinstance(given, dict):
            return self._match_names(owner, given)
        leaves = nest.flatten(given)
        if expects_dict and count > 1:
            raise ValueError(
                f"{describe(owner)}: got {type(given).__name__} as input, expected a dict with the "
                f"keys {list(self.inputs)}. Dicts are matched by name, never by order."
            )
        if len(leaves) != count:
            names = [x.name for x in self.flat_inputs]
            raise ValueError(
                f"{describe(owner)}: got {len(leaves)} inputs, expected {count}: {names}."
            )
        if count > 1 and any(isinstance(key, str) for path in nest.paths(given) for key in path):
            return self._match_paths(owner, given)
        return leaves

    def _match_paths(self, owner: object, given: Nest) -> list[Any]:
        if nest.paths(given) != nest.paths(self.inputs):
            raise ValueError(
                f"{describe(owner)}: got inputs at {nest.paths(given)}, "
                f"expected them at {nest.paths(self.inputs)}."
            )
        return nest.flatten(given)

    def _match_names(self, owner: object, given: dict) -> list[Any]:
        names = [x.name for x in self.flat_inputs]
        by_keys = isinstance(self.inputs, dict) and not (
            given.keys() >= set(names) and not given.keys() >= self.inputs.keys()
        )
        wanted: list[Any] = list(self.inputs) if by_keys else names
        symbols = self.inputs.values() if by_keys else self.flat_inputs
        pairs = zip(wanted, symbols, strict=True)
        given = {name: None for name, x in pairs if is_symbol(x) and is_optional(x)} | given
        for name in wanted:
            if name not in given:
                raise ValueError(
                    f"{describe(owner)}: got inputs named {list(given)}, expected {wanted}. "
                    f"{name!r} is missing."
                )
        if surplus := [name for name in given if name not in wanted]:
            warn(f"{describe(owner)} has no inputs named {surplus}, and ignores them.")
        if by_keys:
            return self._match_paths(owner, {name: given[name] for name in wanted})
        return [given[name] for name in wanted]

    def fitting_shape(self, owner: object, index: int, shape: tuple) -> tuple:
        """`shape`, with a trailing 1 more or less if that is what the input has."""
        wanted, fitted = self.flat_inputs[index].shape, shape
        if not self.strict and len(shape) == len(wanted):
            return shape  # A trace would keep the answer to any question about its sizes.
        if len(shape) == len(wanted) + 1 and shape[-1] == 1:
            fitted = shape[:-1]
        elif len(shape) == len(wanted) - 1 and shape and wanted[-1] == 1:
            fitted = (*shape, 1)
        sizes = zip(fitted[1:], wanted[1:], strict=False)
        if len(fitted) == len(wanted) and all(m == n or None in (m, n) for m, n in sizes):
            return fitted
        # Keras 2 ran the layers on any shape, and its scripts pass one id's `Embedding` as it is.
        has_one_step = shape[1:] == (1, *wanted[1:])
        if not self.strict or (has_one_step and self._is_declared_by_keyword()):
            return shape
        if len(fitted) == len(wanted) and fitted[2:] == wanted[2:] and self._takes_any_steps(owner):
            return fitted
        fix = (
            " For one sample, pass x[None]."
            if shape[1:] == wanted[2:] and len(shape) < len(wanted)
            else ""
        )
        raise ValueError(
            f"{describe(owner)}: got shape {shape} for the input {self.flat_inputs[index].name!r}, "
            f"expected {wanted}.{fix}"
        )

    def _takes_any_steps(self, owner: object) -> bool:
        """Keras does not hold a `Sequential` to its input's sizes. These layers need no length."""
        from kerasish.layers.recurrent import RNN, Bidirectional  # Most models never load them.

        first = getattr(owner, "_kerasish_stack", [])[:1]
        return any(isinstance(layer, RNN | Bidirectional | Embedding) for layer in first)

    def _is_declared_by_keyword(self) -> bool:
        return len(self.layers) > 1 and DECLARED_INPUT in vars(self.layers[1])

    def _conform(self, owner: object, index: int, given: Any) -> Tensor:
        seen = type(given), getattr(given, "shape", None), getattr(given, "dtype", None)
        if seen == self.accepted[index] and fast_paths.enabled:
            return given
        if given is None:
            if is_optional(self.flat_inputs[index]):
                return None
            raise ValueError(
                f"{describe(owner)}: got None for the input {self.flat_inputs[index].name!r}, "
                "which is not optional. Pass an array, or make it with Input(..., optional=True)."
            )
        wanted = self.flat_inputs[index].dtype
        if text.is_text(given):  # The layer that gets them says whether it takes strings.
            return given.reshape(self.fitting_shape(owner, index, given.shape))
        if wanted == "string":
            name = self.flat_inputs[index].name
            raise ValueError(
                f"{describe(owner)}: got numbers for the input {name!r}, expected strings."
            )
        x = as_tensor(
            originals.exact(given) if self.strict and wanted not in dtypes.HALVES else given
        )
        if (shape := self.fitting_shape(owner, index, tuple(x.shape))) != tuple(x.shape):
            x = kernels.reshape(x, shape)
        dtype = kernels.dtype(x)
        if self.strict and dtype != wanted:
            if dtype in dtypes.FLOATS and wanted in dtypes.INTEGERS:
                x = self._whole(owner, index, x)
            x = cast_if_exact(x, wanted)
        if x is given and (dtype == wanted or not self.strict) and not is_tracing():
            self.accepted[index] = seen
        return tags.with_mask(x, tags.mask_of(given))

    def _whole(self, owner: object, index: int, x: Tensor) -> Tensor:
        symbol = self.flat_inputs[index]
        if not values_are_readable():
            message = f"{describe(owner)}: got a fraction in the input {symbol.name!r}."
            check(x == kernels.unary("floor", x), message)
        elif (example := first_fractional(x)) is not None:
            raise ValueError(
                f"{describe(owner)}: got {example:g} in the input "
                f"{symbol.name!r}, expected whole numbers for its dtype {symbol.dtype}."
            )
        return kernels.cast(x, "int64")

    def conformed(self, owner: object, given: Nest) -> list[Tensor]:
        """What `plan.run` takes."""
        if len(self.flat_inputs) == 1 and not isinstance(given, nest.NESTS):
            return [self._conform(owner, 0, given)]
        return [self._conform(owner, i, x) for i, x in enumerate(self.match(owner, given))]

    def packed(self, outputs: list[Tensor]) -> Nest:
        is_nest = isinstance(self.outputs, nest.NESTS)
        return nest.pack(self.outputs, outputs) if is_nest else outputs[0]

    def output_spec(self, owner: object, given: Nest) -> Nest:
        specs = []
        for index, x in enumerate(self.match(owner, given)):
            own = self.flat_inputs[index]
            x = own if x is None and is_optional(own) else x
            shape = self.fitting_shape(owner, index, tuple(x.shape))
            # Real inputs will have to have the sizes that this graph fixes.
            if self.strict and len(shape) == len(own.shape):
                shape = (
                    *shape[:1],
                    *(m or n for m, n in zip(shape[1:], own.shape[1:], strict=True)),
                )
            specs.append(KerasTensor(shape, own.dtype if self.strict else x.dtype))
            specs[-1].mask_shape = getattr(x, "mask_shape", None)
        return nest.pack(self.outputs, self.plan.run_on_specs(specs))
