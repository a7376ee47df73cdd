"""Facts that travel with one tensor: its mask, and the logits that it was computed from."""

from kerasish.backend.selection import kernels
from kerasish.base.context import context
from kerasish.base.types import Tensor

_MASK, _LOGITS = "_keras_mask", "_kerasish_logits"


def mask_of(x: object) -> Tensor | None:
    return kernels.get_tag(x, _MASK) if kernels.is_tensor(x) else None


def with_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` carrying `mask`. Other users of `x` do not see the change."""
    if mask_of(x) is mask:
        return x
    x = kernels.alias(x)
    kernels.set_tag(x, _MASK, mask)
    if (running := context.call) is not None:
        running.masked = True
    return x


def private_copy(x: Tensor) -> Tensor:
    """A copy of a tensor, with its mask. Anything else passes through."""
    return with_mask(kernels.copy(x), mask_of(x)) if kernels.is_tensor(x) else x


def note_logits(probabilities: Tensor, activation: str, logits: Tensor) -> Tensor:
    prints = kernels.fingerprint(probabilities), kernels.fingerprint(logits)
    kernels.set_tag(probabilities, _LOGITS, (activation, logits, prints))
    return probabilities


def logits_of(probabilities: Tensor, activation: str) -> Tensor | None:
    """What went into `activation`, unless either side has been changed in place since."""
    noted = kernels.get_tag(probabilities, _LOGITS)
    if noted is None or noted[0] != activation:
        return None
    _, logits, prints = noted
    unchanged = prints == (kernels.fingerprint(probabilities), kernels.fingerprint(logits))
    return logits if unchanged else None


def activation_of(x: Tensor) -> str | None:
    """The one for which `logits_of` has an answer."""
    noted = kernels.get_tag(x, _LOGITS)
    return noted[0] if noted is not None and logits_of(x, noted[0]) is not None else None


def detached(x: Tensor) -> Tensor:
    """`x` without its history, but still knowing its logits."""
    cut = kernels.stop_gradient(x)
    noted = kernels.get_tag(x, _LOGITS)
    if noted is not None and logits_of(x, noted[0]) is not None:
        note_logits(cut, noted[0], kernels.stop_gradient(noted[1]))
    return cut
