"""EinsumDense."""

import copy
import math
import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from kerasish import initializers
from kerasish.adapters.adapter import Adapter
from kerasish.backend.selection import kernels
from kerasish.base import checks
from kerasish.base.errors import describe, warn
from kerasish.base.types import Activation, Config, Identifier, Shape, Tensor
from kerasish.graph.dry_run import is_dry_run
from kerasish.layers.adaptable import Quantizable
from kerasish.layers.core import KernelLayer, add_named_weight
from kerasish.layers.layer import family
from kerasish.layers.shape_checks import check_size, wrong_shape

__all__ = ["EinsumDense"]

_EQUATION = re.compile(r"(\.\.\.)?([a-z]+)(\.\.\.)?,([a-z]+)->(\.\.\.)?([a-z]+)(\.\.\.)?", re.I)


class Labels(NamedTuple):
    """A letter for each axis."""

    inputs: str
    kernel: str
    output: str

    def shared_prefix(self) -> int:
        """How many leading axes go from the input to the output as they are."""
        pairs = enumerate(zip(self.inputs, self.output, strict=False))
        return next((i for i, (a, b) in pairs if a != b), min(len(self.inputs), len(self.output)))

    def free(self) -> str | None:
        """The axes that the kernel adds, if the equation is a product of flattened matrices."""
        kept = self.shared_prefix()
        summed, free = self.inputs[kept:], self.output[kept:]
        return free if summed and free and self.kernel == summed + free else None


@family.register
class EinsumDense(KernelLayer, Quantizable, built_in=True):
    """Computes `activation(einsum(equation, x, kernel) + bias)`.

    Args:
        equation: Such as "abc,cde->abde". The input and the output may both start with "...", or
            both end with it.
        output_shape: Without the batch axis and what "..." stands for. A size that the input gives
            may be None.
        bias_axes: The output's letters that the bias varies along. None for no bias.

    >>> heads = layers.EinsumDense("abc,cde->abde", (None, 2, 4), bias_axes="de")
    >>> tuple(heads(np.ones((1, 5, 8))).shape), heads.kernel.shape
    ((1, 5, 2, 4), (8, 2, 4))
    """

    supports_masking = True

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: Activation = None,
        bias_axes: str | None = None,
        kernel_initializer: Identifier = "glorot_uniform",
        bias_initializer: Identifier = "zeros",
        kernel_regularizer: Identifier = None,
        bias_regularizer: Identifier = None,
        kernel_constraint: Identifier = None,
        bias_constraint: Identifier = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        quantization_config: Any = None,
        *,
        activity_regularizer: Identifier = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            activation, bool(bias_axes), kernel_initializer, bias_initializer, kernel_regularizer,
            bias_regularizer, activity_regularizer, kernel_constraint, bias_constraint, **kwargs,
        )  # fmt: skip
        self._set_adapters(lora_rank, lora_alpha, quantization_config)
        self.equation, self.bias_axes = equation, bias_axes
        self._written, self._dots_first, self._dots_last = self._parse(equation)
        inputs, _, output = self._written
        if not set(bias_axes or "") <= set(output):
            raise checks.refuse(self, "bias_axes", bias_axes, f"letters of the output {output!r}")
        sizes = tuple(output_shape) if isinstance(output_shape, Sequence) else (output_shape,)
        letters = output if self._dots_first else output[1:]
        if len(sizes) != len(letters) or not all(
            letter in inputs if size is None else checks.is_int(size) and size > 0
            for letter, size in zip(letters, sizes, strict=True)
        ):
            expected = f"a size for each of the axes {letters!r}"
            fix = "Leave out the batch axis, and use None only for an axis of the input."
            raise checks.refuse(self, "output_shape", output_shape, expected, fix)
        self.partial_output_shape = tuple(size and int(size) for size in sizes)
        self._stated = dict(zip(letters, self.partial_output_shape, strict=True))

    def _parse(self, equation: str) -> tuple[Labels, bool, bool]:
        match = isinstance(equation, str) and _EQUATION.fullmatch(equation.replace(" ", ""))
        if not match or match.group(1, 3) != match.group(5, 7) or all(match.group(1, 3)):
            expected = "the form 'ab,bc->ac', '...b,bc->...c' or 'ab...,bc->ac...'"
            raise checks.refuse(self, "equation", equation, expected)
        inputs, kernel, output = labels = Labels(*match.group(2, 4, 6))
        if any(len(set(letters)) != len(letters) for letters in labels):
            expected = "no letter twice in one tensor"
        elif not set(output) <= set(inputs + kernel) or not set(kernel) <= set(inputs + output):
            expected = "each letter of the kernel and of the output in another tensor too"
        elif not match[1] and inputs[0] != output[0]:
            expected = "the batch axis first in both the input and the output"
        else:
            return labels, bool(match[1]), bool(match[3])
        raise checks.refuse(self, "equation", equation, expected)

    def _analyze(self, shape: Shape) -> tuple[Labels, dict[str, Any]]:
        """The equation with letters for its "...", and the size of each letter."""
        inputs, kernel, output = self._written
        extra, is_open = len(shape) - len(inputs), self._dots_first or self._dots_last
        if extra < 0 or (extra and not is_open) or (self.built and len(shape) != self._rank):
            count = self._rank if self.built else f"{'at least ' * is_open}{len(inputs)}"
            raise wrong_shape(self, shape, f"{count} axes for the equation {self.equation!r}")
        dots = "".join([c for c in string.ascii_letters if c not in self.equation][:extra])
        inputs, output = (dots + s if self._dots_first else s + dots for s in (inputs, output))
        sizes = dict(zip(inputs, shape, strict=True))
        for letter, size in self._stated.items():
            if size is not None and sizes.get(letter) not in (None, size):
                expected = f"size {size} at axis {inputs.index(letter)}, as output_shape says"
                raise wrong_shape(self, shape, expected)
            sizes[letter] = size or sizes[letter]
        for letter in set(inputs) & {*kernel, *(self.bias_axes or "")}:
            if not self._stated.get(letter):
                built = self._sizes[letter] if self.built else None
                check_size(self, shape, inputs.index(letter), built)
        return Labels(inputs, kernel, output), sizes

    def build(self, input_shape: Shape) -> None:
        self._rank = len(input_shape)
        labels, sizes = self._labels, self._sizes = self._analyze(input_shape)
        shape = tuple(sizes[letter] for letter in labels.kernel)
        self._free_sizes: tuple | None = None
        self._add_kernel("kernel", shape, self._with_fans(labels))
        varying = self.bias_axes or ""
        tail = labels.output.lstrip("".join(set(labels.output) - set(varying)))
        bias_shape = tuple(sizes[letter] if letter in varying else 1 for letter in tail)
        self.bias = add_named_weight(self, "bias", bias_shape) if varying else None
        self._kept = labels.shared_prefix()
        free = labels.free()
        if free and set(varying) in (set(), set(free)) and not self.quantization_mode:
            self._free_sizes = tuple(sizes[letter] for letter in free)
        self._add_lora(self.lora_rank)

    def _use_adapter(self, adapter: Any) -> None:
        super()._use_adapter(adapter)
        self._free_sizes = None

    def _kerasish_scale_axes(self) -> tuple[int | None, ...]:
        _, kernel, output = self._labels
        return tuple(kernel.index(letter) if letter in kernel else None for letter in output)

    def _with_fans(self, labels: Labels) -> Any:
        """The kernel's initializer, told which axes are inputs and which outputs."""
        initializer = self.kernel_initializer
        if isinstance(initializer, initializers.VarianceScaling) and not initializer.input_axes:
            initializer = copy.copy(initializer)
            is_output = list(enumerate(letter in labels.output for letter in labels.kernel))
            initializer.input_axes = [i for i, out in is_output if not out]
            initializer.output_axes = [i for i, out in is_output if out]
        return initializer

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        labels, sizes = self._analyze(input_shape)
        return tuple(sizes[letter] for letter in labels.output)

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor | None:
        if mask is None or mask.ndim <= self._kept:
            return mask
        if not is_dry_run():
            warn(
                f"{describe(self)} does not support masking with the equation {self.equation!r}, "
                "which changes a masked axis. The layers after it will treat padding as data."
            )
        return None

    def call(self, inputs: Tensor) -> Tensor:
        x = kernels.cast(inputs, self.compute_dtype)
        bias = None if self.bias is None else self.bias.value
        if self._free_sizes is None:
            if isinstance(kernel := self.kernel, Adapter):
                y = kernel.product(x, self._labels)
            else:
                y = kernels.einsum("{},{}->{}".format(*self._labels), x, kernel.value)
            return self._activate(y if bias is None else y + bias)
        kernel = kernels.reshape(self.kernel.value, (-1, math.prod(self._free_sizes)))
        if bias is not None and bias.ndim > 1:
            bias = kernels.reshape(bias, (-1,))
        y = kernels.linear(kernels.reshape(x, (-1, kernel.shape[0])), kernel, bias)
        return self._activate(kernels.reshape(y, (*x.shape[: self._kept], *self._free_sizes)))

    def get_config(self) -> Config:
        return super().get_config() | {"output_shape": list(self.partial_output_shape)}
