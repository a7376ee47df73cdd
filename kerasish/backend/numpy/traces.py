"""Traced functions are made of torch's operators."""

from typing import Any, NoReturn


def recorder(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(
        "The numpy backend neither traces functions nor runs saved ones. Use torch: unset "
        "KERASISH_BACKEND, or call kerasish.backend.set_backend('torch') first."
    )


run_operator = is_allowed_operator = operator_constant = size_function = device_name = (
    free_range
) = outside_trace = recorder
