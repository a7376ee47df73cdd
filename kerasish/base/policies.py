"""Dtype policies: what a layer keeps its weights in, and what it computes in."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any, Self

from kerasish.base import dtypes, registry
from kerasish.base.context import context
from kerasish.base.docstrings import shares_arguments
from kerasish.base.naming import suggest
from kerasish.base.not_offered import QUANTIZED_FORMATS
from kerasish.base.types import Config, DType

_NAMES = (*dtypes.MIXED, *dtypes.FLOATS)
_NOT_OFFERED = "gptq|awq|ternary|float8"
_family = registry.Family("dtype policy", "keras.dtype_policies")


@shares_arguments
class DTypePolicy:
    """A pair of dtypes, one for weights and one for computation.

    Args:
        name: "mixed_float16" or "mixed_bfloat16", which keep weights in float32; or one dtype for
            both. By default that of the global policy.

    >>> policy = kerasish.DTypePolicy("mixed_bfloat16")
    >>> policy.variable_dtype, policy.compute_dtype
    ('float32', 'bfloat16')
    """

    quantization_mode: str | None = None

    def __init__(self, name: str | None = None) -> None:
        name = global_policy().name if name is None else name
        if not isinstance(name, str):
            raise TypeError(f"DTypePolicy: got {name!r}, expected a name such as 'mixed_float16'.")
        if re.match(f"({_NOT_OFFERED}).*_from_", name):
            raise NotImplementedError(f"{name!r}: kerasish does not offer {QUANTIZED_FORMATS}.")
        try:
            self._name = name if name in dtypes.MIXED else dtypes.standardize_dtype(name)
        except ValueError:
            raise ValueError(
                f"Unknown dtype or policy {name!r}. {suggest(name, {*_NAMES, *dtypes.NAMES})}"
            ) from None

    @property
    def name(self) -> str:
        """What `dtype=` takes for this policy, such as "mixed_float16"."""
        return self._name

    @property
    def compute_dtype(self) -> str:
        """What a layer's float inputs are cast to, and what it computes in."""
        return self._name.removeprefix("mixed_")

    @property
    def variable_dtype(self) -> str:
        """What a layer keeps its weights in."""
        return dtypes.standardize_dtype(self._name)

    def for_path(self, path: str) -> "DTypePolicy":
        """The policy of the layer at `path`, if it was given this one."""
        return self

    def get_config(self) -> Config:
        return {"name": self._name}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config["name"])

    def _kerasish_config_header(self) -> Config:
        return {"module": "keras", "registered_name": None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicy) and other.get_config() == self.get_config()

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f'<{type(self).__name__} "{self.name}">'


FloatDTypePolicy = DTypePolicy


@shares_arguments
@_family.register
class QuantizedDTypePolicy(DTypePolicy):
    """The policy of a layer whose kernel is integers. Its name is like "int8_from_float32".

    Args:
        mode: "int8" or "int4". "int4/128" has a scale for every 128 inputs.
        source_name: The policy for all else. By default the global one.

    >>> kerasish.dtype_policies.QuantizedDTypePolicy("int8", "float32").name
    'int8_from_float32'
    """

    def __init__(self, mode: str, source_name: str | None = None) -> None:
        super().__init__(source_name)
        if re.match(_NOT_OFFERED, str(mode)):
            raise NotImplementedError(f"{mode!r}: kerasish does not offer {QUANTIZED_FORMATS}.")
        if not (found := re.fullmatch(r"int8|int4(?:/(-1|None|[1-9]\d*))?", str(mode))):
            raise ValueError(f"Invalid quantization mode {mode!r}, expected 'int8' or 'int4'.")
        if self._name not in _NAMES or (mode == "int8" and self.compute_dtype == "float16"):
            raise ValueError(
                f"Cannot quantize to {mode} from {self._name!r}, in which its sums would not fit. "
                "Use 'float32' or 'mixed_bfloat16'."
            )
        self.block_size = -1 if found[1] in (None, "None") else int(found[1])
        self.quantization_mode = mode[:4]
        self._mode = f"int4/{self.block_size}" if found[1] else mode

    @property
    def name(self) -> str:
        return f"{self._mode}_from_{self._name}"

    def get_config(self) -> Config:
        return {"mode": self._mode, "source_name": self._name}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config["mode"], config["source_name"])

    def _kerasish_config_header(self) -> Config:
        return {}


@shares_arguments
@_family.register
class Int4DTypePolicy(QuantizedDTypePolicy):
    """Keras's class for a mode such as "int4/128".

    >>> kerasish.dtype_policies.Int4DTypePolicy("int4/128", "float32").block_size
    128
    """


def _quantized(mode: str, source_name: str | None) -> DTypePolicy:
    return (Int4DTypePolicy if "/" in mode else QuantizedDTypePolicy)(mode, source_name)


@_family.register
class DTypePolicyMap(DTypePolicy, MutableMapping[str, DTypePolicy]):
    """A policy for each path of a layer. A layer that has it as `dtype` looks itself up when built.

    Args:
        default_policy: For paths that no key matches. By default the global policy.
        policy_map: From a path, or a regular expression for whole paths, to a policy.

    >>> policies = kerasish.dtype_policies.DTypePolicyMap("float32", {"encoder/.*": "bfloat16"})
    >>> policies["encoder/dense"].name, policies["head"].name
    ('bfloat16', 'float32')
    """

    def __init__(
        self, default_policy: Any = None, policy_map: Mapping[str, Any] | None = None
    ) -> None:
        self.default_policy, self._has_default = get(default_policy), default_policy is not None
        if isinstance(self.default_policy, DTypePolicyMap):
            raise ValueError("DTypePolicyMap: got a map as default_policy, expected one policy.")
        if not isinstance(policy_map, Mapping | None):
            raise TypeError(f"DTypePolicyMap: got policy_map={policy_map!r}, expected a dict.")
        super().__init__(self.default_policy.name)
        self._policies = {key: get(policy) for key, policy in (policy_map or {}).items()}

    @property
    def name(self) -> str:
        return f"map_{self._name}"

    def for_path(self, path: str) -> DTypePolicy:
        if path in self._policies:
            return self._policies[path]
        keys = [key for key in self._policies if re.fullmatch(key, path)]
        if len(keys) > 1:
            raise ValueError(f"DTypePolicyMap: {path!r} matches the keys {keys}, expected one.")
        return self._policies[keys[0]] if keys else self.default_policy

    __getitem__ = for_path

    def __setitem__(self, key: str, policy: Any) -> None:
        if key in self._policies:
            raise ValueError(f"DTypePolicyMap: {key!r} has a policy already. Delete it first.")
        self._policies[key] = get(policy)

    def __delitem__(self, key: str) -> None:
        del self._policies[key]

    def __contains__(self, key: object) -> bool:
        return key in self._policies

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    def __bool__(self) -> bool:
        return True  # `dtype or default` must keep an empty one.

    def get_config(self) -> Config:
        default = self._name if self._has_default else None
        return {"default_policy": default, "policy_map": registry.serialize(self._policies)}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(**config)

    def _kerasish_config_header(self) -> Config:
        return {}

    def __repr__(self) -> str:
        names = {key: policy.name for key, policy in self._policies.items()}
        return f"<DTypePolicyMap {names}, else {self._name!r}>"


_global: DTypePolicy | None = None


def global_policy() -> DTypePolicy:
    """The policy of layers that are made without a `dtype`. Until one is set, `floatx()`."""
    return _global or DTypePolicy(dtypes.floatx())


def global_name() -> str:
    """That of `global_policy()`, without making one."""
    return _global.name if _global else dtypes.floatx()


def set_global_policy(policy: DTypePolicy | str | None) -> None:
    """Sets the policy of the layers that are made from now on. None goes back to `floatx()`."""
    global _global
    chosen = None if policy is None else get(policy)
    if chosen is not None and chosen.name not in _NAMES:
        raise ValueError(f"set_global_policy: got {policy!r}, expected one of {', '.join(_NAMES)}.")
    _global = chosen
    dtypes.widen_floatx(chosen == DTypePolicy("float64"))  # Or ops would narrow NumPy's arrays.
    hand_down(global_policy())


def get(identifier: Any) -> DTypePolicy:
    """For a policy, its config, its name or a dtype. None gives what a new layer would have."""
    if identifier is None:
        return context.policy or global_policy()
    if isinstance(identifier, DTypePolicy):
        return identifier
    if isinstance(identifier, dict):
        if "mode" in (config := identifier["config"]):
            return _quantized(config["mode"], config["source_name"])
        is_map = identifier.get("class_name") == DTypePolicyMap.__name__
        return (DTypePolicyMap if is_map else DTypePolicy).from_config(config)
    if (is_name := isinstance(identifier, str)) and "_from_" in identifier:
        mode, _, source = identifier.partition("_from_")
        return _quantized(mode, None if source == "None" else source)
    return DTypePolicy(identifier if is_name else dtypes.standardize_dtype(identifier))


def hand_down(policy: DTypePolicy | None) -> None:
    """Until the enclosing `handing_down` ends, new layers get `policy`, if it is one of floats."""
    if context.hands_down and policy is not None and policy.name in _NAMES:
        context.policy = policy


@contextmanager
def handing_down(policy: DTypePolicy | None = None) -> Iterator[None]:
    """Around a constructor or a `build`."""
    with context.setting(hands_down=True, policy=context.policy):
        hand_down(policy)
        yield


def full_dtype(dtype: DType = None) -> str:
    """For inputs, losses and metrics, which a policy may widen to float64 but never narrows."""
    if dtype is None and get(None).name == "float64":
        return "float64"
    return dtypes.standardize_dtype(dtype)
