"""What a layer needs so that an adapter can take the place of its kernel."""

import string
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from kerasish.adapters.adapter import Adapter
from kerasish.base import checks, policies, registry
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import is_constructed
from kerasish.base.errors import describe
from kerasish.base.properties import soft_property
from kerasish.base.types import Config, Identifier, Shape, Tensor
from kerasish.graph.dry_run import for_real
from kerasish.layers import building, precision
from kerasish.layers.layer import Layer, layers_in
from kerasish.tracking import structure
from kerasish.tracking.saving_hooks import held_variables
from kerasish.tracking.variable import Variable, first_values

# The order of an adapted layer's variables in Keras's files.
_IN_FILES = [
    "kernel", "bias", "kernel_scale", "kernel_zero", "embeddings", "embeddings_scale",
    "embeddings_zero", "g_idx", "reverse_embeddings", "reverse_embeddings_scale",
    "reverse_embeddings_zero",
]  # fmt: skip


def shares_kernel(model: Layer) -> Callable[[Any], bool]:
    """Tells of a layer whether another one in `model` holds its kernel's variable too."""
    holders = Counter(variable for layer in layers_in(model) for variable in held_variables(layer))
    return lambda layer: any(holders[v] > 1 for v in held_variables(layer) if v.ndim > 1)


def last_axis_letters(x: Tensor, kernel: str = "io") -> tuple[str, str, str]:
    """For an adapter's product over the last axis."""
    others = string.ascii_uppercase[: x.ndim - 1]
    return f"{others}i", kernel, f"{others}o"


class Adaptable(Layer, built_in=True):
    """A layer with LoRA. Its kernel's variable then moves to an attribute such as `_kernel`."""

    lora_rank: int | None = None
    lora_alpha: float | None = None
    _kerasish_kernel = "kernel"  # The attribute that an adapter takes.

    def _set_adapters(self, rank: int | None, alpha: float | None, config: Any = None) -> None:
        """For a constructor. `build` makes them."""
        if rank:
            self.lora_rank, self.lora_alpha = self._checked_lora(rank, alpha)
        else:
            self.lora_alpha = alpha
        if config is not None:
            config, mode = registry.revive(config), self.quantization_mode
            if mode != getattr(config, "mode", "") and not isinstance(self.dtype_policy, Mapping):
                expected = f"one for its policy, {self.dtype_policy.name!r}"
                fix = "Pass it to quantize(config=...), or give the layer a quantized dtype."
                raise checks.refuse(self, "quantization_config", config, expected, fix)
            self.quantization_config = config

    def _checked_lora(self, rank: Any, alpha: Any) -> tuple[int, float]:
        rank = checks.integer(self, "lora_rank", rank)
        if alpha is not None and not checks.is_int(alpha):
            alpha = checks.number(self, "lora_alpha", alpha)
        return rank, rank if alpha is None else alpha

    def enable_lora(
        self,
        rank: int,
        lora_alpha: float | None = None,
        a_initializer: Identifier = "he_uniform",
        b_initializer: Identifier = "zeros",
    ) -> None:
        """Freezes the kernel, and learns `lora_alpha / rank * a @ b` to add to it.

        Args:
            rank: The size of the axis between the factors `a` and `b`.
            lora_alpha: By default the rank.
            a_initializer, b_initializer: Gives that factor its first values. With zeros for `b`,
                the output is at first what it was.
        """
        if not self.built:
            raise ValueError(
                f"{describe(self)}: Cannot enable lora on a layer that isn't yet built. Call it "
                "on a batch first, or pass lora_rank to its constructor."
            )
        if self.lora_enabled:
            raise ValueError(
                f"{describe(self)}: lora is already enabled, with rank {self.lora_rank}."
            )
        rank, alpha = self._checked_lora(rank, lora_alpha)
        self._add_lora(rank, a_initializer, b_initializer)
        vars(self)["lora_rank"] = rank
        self.lora_rank, self.lora_alpha = rank, alpha  # As edits, which a saved model repeats.

    def _add_lora(
        self, rank: int | None, a: Identifier = "he_uniform", b: Identifier = "zeros"
    ) -> None:
        if not rank:
            return
        from kerasish.adapters.lora import LoRA

        name = self._kerasish_kernel
        kernel = getattr(self, name)
        if getattr(kernel, "constraint", None) or getattr(self, f"{name}_constraint"):
            raise ValueError(
                f"{describe(self)}: LoRA is incompatible with {name} constraints, which would not "
                f"hold for the sum. Remove the {name}_constraint."
            )
        is_plain = isinstance(kernel, Variable)
        lora = LoRA(self, name, None if is_plain else kernel, a)
        with policies.handing_down():  # Not by hand, since `lora_rank` makes them again.
            lora.add_variables(rank, b)
            if is_plain:
                kernel.trainable, kernel.lora_role = False, "base"
                setattr(self, f"_{name}", kernel)
            self._use_adapter(lora)
        self._kerasish_lora = lora

    def _use_adapter(self, adapter: Adapter) -> None:
        # The kernel's variable keeps its path, so that files fit with LoRA and without.
        ledger = self._kerasish_ledger
        ledger.known_as = ledger.known_as | {f"_{adapter.name}": adapter.name}
        setattr(self, adapter.name, adapter)
        structure.changed()

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(old := vars(self).get(name), Adapter) and not isinstance(value, Adapter):
            old.assign()
        if name == "lora_rank" and is_constructed(self) and value != self.lora_rank:
            if self.built:
                return self.enable_lora(value, self.lora_alpha)
            self.lora_alpha = value if self.lora_alpha is None else self.lora_alpha
        elif (lora := self._kerasish_lora) is not None and name.startswith(lora.name):
            if name == f"{lora.name}_constraint" and value is not None:
                raise checks.refuse(self, name, value, "None, since LoRA is enabled")
            for factor in lora.factors if name == f"{lora.name}_regularizer" else ():
                factor.regularizer = value
        super().__setattr__(name, value)

    def get_config(self) -> Config:
        config = super().get_config()
        lora = {"lora_rank": self.lora_rank, "lora_alpha": self.lora_alpha}
        values = lora | {"quantization_config": registry.serialize(self.quantization_config)}
        for name, value in values.items():
            if value is None:  # Older versions of Keras refuse them.
                config.pop(name, None)
            elif is_built_in(type(self)):
                config[name] = value
        return config

    def _kerasish_in_file_order(self, variables: list[Variable]) -> list[Variable]:
        if not (self.lora_enabled or self.quantization_mode):
            return variables
        ranks = {x: _IN_FILES.index(p) for p, x in self._kerasish_holdings() if p in _IN_FILES}
        kept = (variable for variable in variables if variable.lora_role != "factor")
        return sorted(kept, key=lambda variable: ranks.get(variable, len(_IN_FILES)))


class Quantizable(Adaptable, built_in=True):
    """A layer whose kernel can also be quantized."""

    _kerasish_quantizes = True

    def _kerasish_scale_axes(self) -> tuple[int | None, ...]:
        """For the kernel's `Encoding`."""
        raise NotImplementedError

    @soft_property
    def inputs_quantizer(self) -> Any:
        """What rounds its inputs at each call, if anything does."""
        return (
            self._quantization_settings().activation_quantizer if self.quantization_mode else None
        )

    def _quantization_settings(self) -> Any:
        from kerasish.quantizers import config_for_policy

        return self.quantization_config or config_for_policy(self.dtype_policy)

    def _quantized_names(self) -> list[str]:
        return [self._kerasish_kernel]

    def _quantized(self, name: str, shape: Shape, config: Any) -> Any:
        from kerasish.adapters.quantized import Quantized

        size = (config.block_size or -1) if config.mode == "int4" else None
        return Quantized(
            self, name, tuple(shape), size, is_transposed=name != self._kerasish_kernel
        )

    def _add_kernel(self, name: str, shape: Shape, initializer: Any) -> None:
        """For `build`. Under a quantized policy, no float variable is made."""
        if not self.quantization_mode:
            kinds = ("regularizer", "constraint") if name == self._kerasish_kernel else ()
            options = {kind: getattr(self, f"{name}_{kind}") for kind in kinds}
            return setattr(self, name, self.add_weight(shape, initializer, name=name, **options))
        config = self._quantization_settings()
        kernel, is_loading = self._quantized(name, shape, config), first_values.get() is not None
        first = None if is_loading else kernel.encode(initializer(shape, dtype=self.dtype), config)
        kernel.add_variables(first)
        self._use_adapter(kernel)

    def _kerasish_quantizing(self, config: Any) -> Callable[[], None]:
        """Computes the integers. Nothing changes until the function that it returns is called."""
        if not self.built:
            raise building.unbuilt_error(self, "be quantized")
        if self.quantization_mode:
            raise ValueError(
                f"{describe(self)} is already quantized with dtype_policy="
                f"{self.dtype_policy.name!r}. Start from a model with float weights."
            )
        mode = f"int4/{config.block_size or -1}" if config.mode == "int4" else config.mode
        policy = policies.get(f"{mode}_from_{self.dtype_policy.name}")
        lora, planned = self._kerasish_lora, []
        for name in self._quantized_names():
            is_base = lora is not None and lora.name == name
            floats = lora.base if is_base else getattr(self, name)
            kernel = self._quantized(name, floats.shape, config)
            planned.append((kernel, kernel.encode(floats, config), is_base))

        def replace() -> None:
            with policies.handing_down(), for_real():  # Not by hand: the policy makes them again.
                for kernel, values, is_base in planned:
                    kernel.add_variables(values)
                    if is_base:
                        lora.quantized = kernel
                    else:
                        self._use_adapter(kernel)
            precision.change_policy(self, policy)
            self.dtype_policy, self.quantization_config = policy, config  # As edits.

        return replace

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dtype_policy" and self.built:
            value = policies.get(value)
            modes = [x.name.rpartition("_from_")[0] for x in (self.dtype_policy, value)]
            if modes[0] and modes[0] != modes[1]:
                expected = f"one that starts with {modes[0]!r}, since it is already quantized"
                raise checks.refuse(self, name, value.name, expected)
            if modes[0] != modes[1] and value.variable_dtype == self.dtype:
                from kerasish.quantizers import config_for_policy

                self._kerasish_quantizing(config_for_policy(value))()
        super().__setattr__(name, value)
