"""Dtype policies: what a layer keeps its weights in, and what it computes in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from kerasish.base import dtypes
from kerasish.base.context import context
from kerasish.base.naming import suggest
from kerasish.base.types import Config, DType

_NAMES = (*dtypes.MIXED, *dtypes.FLOATS)


class DTypePolicy:
    """A pair of dtypes, one for weights and one for computation.

    Args:
        name: "mixed_float16" or "mixed_bfloat16", which keep weights in float32; or one dtype for
            both. By default that of the global policy.
    """

    def __init__(self, name: str | None = None) -> None:
        name = global_policy().name if name is None else name
        if not isinstance(name, str):
            raise TypeError(f"DTypePolicy: got {name!r}, expected a name such as 'mixed_float16'.")
        try:
            self._name = name if name in dtypes.MIXED else dtypes.standardize_dtype(name)
        except ValueError:
            raise ValueError(
                f"Unknown dtype or policy {name!r}. {suggest(name, {*_NAMES, *dtypes.NAMES})}"
            ) from None

    @property
    def name(self) -> str:
        return self._name

    @property
    def compute_dtype(self) -> str:
        return self._name.removeprefix("mixed_")

    @property
    def variable_dtype(self) -> str:
        return dtypes.standardize_dtype(self._name)

    def get_config(self) -> Config:
        return {"name": self._name}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config["name"])

    def _kerasish_config_header(self) -> Config:
        return {"module": "keras", "registered_name": None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DTypePolicy) and other.name == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f'<DTypePolicy "{self._name}">'


_global: DTypePolicy | None = None


def global_policy() -> DTypePolicy:
    """The policy of layers that are made without a `dtype`. Until one is set, `floatx()`."""
    return _global or DTypePolicy(dtypes.floatx())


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
        identifier = identifier["config"]["name"]
    is_name = isinstance(identifier, str)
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
