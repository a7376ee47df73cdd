"""Quantizes the layers of a model, all or none."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from kerasish.base import checks, dtypes
from kerasish.base.built_in import has_built_in
from kerasish.base.errors import describe, warn
from kerasish.layers import building
from kerasish.layers.adaptable import shares_kernel
from kerasish.layers.input import InputLayer
from kerasish.layers.layer import Layer, layers_in
from kerasish.layers.quantizing import can_quantize
from kerasish.tracking.saving_hooks import held_variables

Filters = str | Sequence[str] | Callable[[Layer], bool] | None


def _as_function(filters: Any) -> Callable[[Layer], bool]:
    if filters is None or callable(filters):
        return filters or (lambda layer: True)
    patterns = [filters] if isinstance(filters, str) else filters
    if not isinstance(patterns, list | tuple) or not all(isinstance(x, str) for x in patterns):
        raise checks.refuse(
            "quantize", "filters", filters, "a pattern, a list of them or a function"
        )
    return lambda layer: any(re.search(pattern, layer.name) for pattern in patterns)


class QuantizedModels(Layer, built_in=True):
    """Mixed into `Network`."""

    @checks.known_keywords
    def quantize(  # type: ignore[override]
        self,
        mode: str | None = None,
        config: Any = None,
        filters: Filters = None,
        verbose: bool = True,
        *,
        type_check: bool = True,
    ) -> Any:
        """Quantizes each layer that can be, and returns a `quantizers.QuantizationReport`.

        Args:
            mode: "int8" or "int4".
            config: A `quantizers.QuantizationConfig`, which then gives the mode.
            filters: Which layers: patterns to search their names for, or a function of a layer.
            verbose: Whether to print the report.
            type_check: False also allows subclasses of `Dense`, `EinsumDense` and `Embedding`.
        """
        from kerasish.quantizers import QuantizationReport, config_for

        config, is_chosen = config_for(mode, config), _as_function(filters)
        building.require_built(self, "be quantized")
        report, planned, hooked = QuantizationReport(config.mode), [], []
        is_shared = shares_kernel(self)
        for layer in layers_in(self):
            if isinstance(layer, QuantizedModels | InputLayer):
                continue
            if not is_chosen(layer):
                report.add_skipped(layer.path or layer.name, report.SKIP_FILTERED)
            elif layer.dtype_policy.quantization_mode:
                report.add_skipped(layer.path or layer.name, report.SKIP_ALREADY_QUANTIZED)
            elif not has_built_in(type(layer), "quantize"):
                hooked.append(layer)
            elif can_quantize(layer, type_check) and is_shared(layer):
                report.add_skipped(layer.path or layer.name, report.SKIP_SHARED)
            elif can_quantize(layer, type_check):
                planned.append((layer, layer._kerasish_quantizing(config)))  # type: ignore[attr-defined]
            else:
                report.add_skipped(layer.path or layer.name, report.SKIP_NO_SUPPORT)
        for layer in hooked:  # First, since they may fail.
            layer.quantize(config.mode, type_check=type_check, config=config)
        for layer, replace in planned:
            if not layer.quantization_mode:
                replace()
        for layer in [layer for layer, _ in planned] + hooked:
            report.add_quantized(layer.path or layer.name, config.mode, layer.dtype_policy.name)
        if not report.quantized:
            warn(f"{describe(self)}: no layer was quantized. The report says why.")
        if verbose:
            print(report.render())
        return report

    def quantization_summary(self, verbose: bool = True) -> str:
        """A line for each quantized layer, with its size, and the totals. `verbose` prints it."""
        lines, stored, params = [], 0, 0
        layer: Any
        for layer in layers_in(self):
            if layer.dtype_policy.quantization_mode and layer.built:
                frozen = [v for v in held_variables(layer) if v is not getattr(layer, "bias", None)]
                size = sum(math.prod(v.shape) * dtypes.size_in_bytes(v.dtype) for v in frozen)
                lines.append(f"{layer.path}: {layer.dtype_policy.name}, {size:,} bytes")
                kernels = [v for v in frozen if v.dtype in dtypes.INTEGERS]
                if layer._kerasish_quantizes:
                    kernels = [getattr(layer, name) for name in layer._quantized_names()]
                params += sum(math.prod(kernel.shape) for kernel in kernels)
                stored += size
        lines.append(
            f"{len(lines)} quantized layers keep {params:,} parameters in {stored:,} bytes, "
            f"where float32 takes {4 * params:,}."
        )
        summary = "\n".join(lines)
        if verbose:
            print(summary)
        return summary
