"""Whole steps as programs, and results that are read without waiting for a device."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerasish.backend.compiling import Program
from kerasish.backend.torch import private
from kerasish.backend.torch.arithmetic import non_finite_count
from kerasish.backend.torch.device_recurrence import as_one_operator
from kerasish.backend.torch.devices import current_device, takes_shortcuts
from kerasish.backend.torch.dispatch import intercepting
from kerasish.backend.torch.graphs import Replayed, can_replay, works_on_host
from kerasish.backend.torch.joining import finite_flag_on_device, may_join
from kerasish.backend.torch.storage import is_tensor, to_numpy
from kerasish.backend.torch.traces_fx import FxTrace, unknown_value
from kerasish.backend.traces import TracingError
from kerasish.base import nest

# A trace that was made again, for the same graph, is not compiled again.
_programs: dict[str, Program] = {}
_MOST_PROGRAMS = 64
_aten = torch.ops.aten
_CONSTANTS = (
    torch.dtype, torch.device, torch.layout, torch.memory_format, torch.finfo, torch.iinfo,
    type(_aten.add), type(_aten.add.Tensor),
)  # fmt: skip
_OPTIONS = {
    "fallback_random": True,  # A torch module's dropout then draws as it does eagerly.
    "size_asserts": False,  # They cost a tenth of a small step, and the caller has compared sizes.
}


def gpu_count() -> int:
    return torch.cuda.device_count()


def free_memory() -> int:
    device = current_device()
    ask = getattr(torch.get_device_module(device), "mem_get_info", None)
    return ask(device)[0] if ask and takes_shortcuts(device) else 0


def is_asynchronous(x: Tensor) -> bool:
    return not x.is_cpu


def finite_flag(tensors: Sequence[Tensor]) -> Tensor:
    if may_join(tensors[0]):
        return finite_flag_on_device(tensors)
    if type(tensors[0]) is Tensor and len(tensors) > 1:
        return non_finite_count(tensors) == 0
    # Sums become vector code. Not of `x * 0`, which Inductor takes for 0 whatever `x` is.
    counts: Any = sum(torch.where(x.detach().abs() < torch.inf, 0.0, 1.0).sum() for x in tensors)
    return counts == 0


def read_later(x: Tensor) -> Callable[[bool], np.ndarray | None]:
    if x.is_cpu or not hasattr(module := torch.get_device_module(x.device), "Stream"):
        return lambda wait: to_numpy(x)
    x = x.detach().float() if x.dtype is torch.bfloat16 else x.detach()
    on_host = x.to("cpu", non_blocking=True)  # Into pinned memory.
    copied = module.current_stream(x.device).record_event()

    def read(wait: bool) -> np.ndarray | None:
        if wait:
            copied.synchronize()
        return on_host.numpy() if copied.query() else None

    return read


def fill(x: Tensor, number: float) -> None:
    x.fill_(number)


def layout_of(x: Tensor) -> tuple | None:
    with private.no_subclasses():
        return (x.shape, x.stride(), x.dtype, x.device) if x.layout is torch.strided else None


def _device_settings() -> tuple:
    """A graph keeps the kernels that these chose."""
    if (kind := current_device().type) == "cpu":
        return ()
    cudnn: Any = torch.backends.cudnn
    precisions = [x.fp32_precision for x in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)]
    choices = cudnn.enabled, cudnn.deterministic, torch.are_deterministic_algorithms_enabled()
    return torch.is_autocast_enabled(kind), *precisions, *choices


def library_settings() -> tuple:
    return torch.get_default_dtype(), torch.is_autocast_enabled("cpu"), _device_settings()


def is_constant(x: object) -> bool:
    return issubclass(type(x), _CONSTANTS)


def is_library_optimizer(x: object) -> bool:
    return issubclass(type(x), torch.optim.Optimizer)


def _reads_values(operator: Any) -> bool:
    return torch.Tag.data_dependent_output in getattr(operator, "tags", ())


def _run_operator(
    around: Callable[[], AbstractContextManager[Any]], func: Any, args: tuple, kwargs: dict
) -> Any:
    """Refuses the reads that torch makes by itself, as of a weight that is given as an index."""
    if _reads_values(func) and not any(map(private.is_fake, args)):
        raise unknown_value()
    with around():
        try:
            return func(*args, **kwargs)
        except (private.NeedsValue, private.NeedsShape):
            raise unknown_value() from None


def _is_literal(node: Any) -> bool:
    return all(user.target is _aten.lift_fresh_copy.default for user in node.users)


def _depends_on_values(graph: Any) -> bool:
    """A scalar that is computed from real tensors alone can be read, as a literal can."""
    has_free_symbols = private.symbolic_shapes.has_free_symbols
    changing: set[Any] = set()
    for node in graph.nodes:
        is_source = node.op == "placeholder" or (node.op == "get_attr" and not _is_literal(node))
        if is_source or not changing.isdisjoint(node.all_input_nodes):
            changing.add(node)
            if _reads_values(node.target):
                return True
    return any(has_free_symbols(node.meta.get("val")) for node in graph.nodes)


def _send_literals_once(module: Any) -> None:
    """A CUDA graph cannot copy from the host, so a literal is sent beforehand."""
    graph = module.graph
    for i, node in enumerate(graph.find_nodes(op="call_function", target=private.copy_to)):
        source, device = node.args[0], node.kwargs.get("device")
        if device and device.type != "cpu" and source.target is _aten.lift_fresh_copy.default:
            sent = node.target(getattr(module, source.args[0].target), **node.kwargs)
            module.register_buffer(f"sent_{i}", sent)
            with graph.inserting_before(node):
                node.args = (graph.get_attr(f"sent_{i}"),)
    graph.eliminate_dead_code()


def _captures_as_inputs(module: Any, given: int) -> tuple[list[Tensor], list[Tensor]]:
    """Makes each tensor that the trace closed over an input. Literals stay, and come second."""
    graph, inputs, literals = module.graph, {}, []  # type: ignore[var-annotated]
    last = graph.find_nodes(op="placeholder")[given - 1]
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target)
        if _is_literal(node):
            literals += [tensor] if node.users else []
            continue
        if id(tensor) not in inputs:
            with graph.inserting_after(last):
                last = graph.placeholder(f"captured_{len(inputs)}")
            inputs[id(tensor)] = last, tensor
        node.replace_all_uses_with(inputs[id(tensor)][0])
    graph.eliminate_dead_code()
    return [tensor for _, tensor in inputs.values()], literals


def _opaque(name: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """An operator with the arguments of torch's `name`, which Inductor can only call."""
    schema = "(" + str(private.schema(getattr(_aten, name).default)).partition("(")[2]
    operator = torch.library.custom_op(f"kerasish::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return getattr(torch.ops.kerasish, name).default


@cache
def _guarded_lstm(name: str) -> Any:
    """oneDNN's LSTM kernels ignore strides, and keep what the backward pass needs only while
    torch records history.
    """
    kernel = getattr(_aten, name).default

    @torch.enable_grad()
    def run(*args: Any) -> Any:
        return kernel(*(x.detach().contiguous() if is_tensor(x) else x for x in args))

    return _opaque(name, run, lambda *args: tuple(map(torch.empty_like, kernel(*args))))


@cache
def _kept_pooling(name: str) -> Any:
    """On the CPU, Inductor's own max-pooling takes several times as long as torch's."""
    kernel = getattr(_aten, name).default

    in_order = partial(Tensor.contiguous, memory_format=torch.channels_last)

    def run(*args: Any) -> Any:
        # The trace and the run then agree on the strides, whatever the arguments' are.
        return nest.map_leaves(in_order, kernel(*args))

    return _opaque(name, run, run)


_REPLACED = {
    "mkldnn_rnn_layer": _guarded_lstm,
    "mkldnn_rnn_layer_backward": _guarded_lstm,
    "max_pool2d_with_indices": _kept_pooling,
    "max_pool2d_with_indices_backward": _kept_pooling,
}


def _compiled(module: Any, inputs: list[Tensor]) -> Program:
    for name, replacement in _REPLACED.items():
        target = getattr(_aten, name).default
        for node in module.graph.find_nodes(op="call_function", target=target):
            x = node.args[0].meta["val"]
            if x.is_cpu and (replacement is _guarded_lstm or x.ndim == 4):
                node.target = replacement(name)
    module.recompile()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        examples: Any = [x.detach() for x in inputs]
        run: Any = private.inductor.compile_fx(module, examples, config_patches=_OPTIONS)
    return lambda tensors: run(*tensors)


class _StepTrace(FxTrace):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kept = None if kwargs else as_one_operator(func, args)
        return super().__torch_function__(func, types, args, kwargs) if kept is None else kept


def _as_it_is(module: Any) -> Program:
    return torch.no_grad()(lambda tensors: module.forward(*tensors))


def _compiled_once(module: Any, inputs: list[Tensor], literals: list[Tensor]) -> Program:
    layout = [(x.shape, x.stride(), x.dtype, x.device) for x in inputs]
    values = [x.tolist() for x in literals]
    key = repr((module.code, layout, values, torch.get_num_threads(), _device_settings()))
    if key not in _programs:
        if len(_programs) >= _MOST_PROGRAMS:
            del _programs[next(iter(_programs))]
        _programs[key] = _compiled(module, inputs)
    return _programs[key]


def compile_program(
    function: Program,
    arguments: Sequence[Tensor],
    renewed: Sequence[Tensor],
    around_operator: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Callable[[bool, dict], tuple[Program, list[Tensor]]]:
    private.need_tracing("DispatchMode", "is_fake", "NeedsValue", "NeedsShape")
    arguments = [x.clone(memory_format=torch.contiguous_format) for x in arguments]

    def run(*placeholders: Tensor) -> Sequence[Tensor]:
        # On this thread, where the step is being observed, also for a GPU's backward pass.
        operators = intercepting(partial(_run_operator, around_operator))
        with operators, torch.autograd.set_multithreading_enabled(False):
            return function(placeholders)

    trace = FxTrace() if current_device().type == "cpu" else _StepTrace()
    traced = trace.make_graph(run, *arguments, tracing_mode="fake", **private.WITH_REAL_TENSORS)
    if _depends_on_values(traced.graph):
        raise unknown_value()

    def compile_trace(compiles: bool, shared: dict) -> tuple[Program, list[Tensor]]:
        _send_literals_once(traced)
        captured, literals = _captures_as_inputs(traced, len(arguments))
        traced.graph.set_codegen(torch.fx.graph.CodeGen())
        module = torch.fx.GraphModule(traced, traced.graph)  # Without the captured tensors.
        inputs = [*arguments, *captured]
        replays = can_replay() and not works_on_host(module.graph, inputs)
        if not (compiles or replays):
            raise TracingError(
                "Some of its tensors are on the host, whose work a graph would skip."
            )
        program = _compiled_once(module, inputs, literals) if compiles else _as_it_is(module)
        given = len(arguments)
        if replays:
            new = set(map(id, [*arguments, *renewed]))
            places = [i for i, x in enumerate(inputs) if id(x) in new]
            return Replayed(program, inputs, places, shared), captured
        # The program does not look at strides.
        return lambda xs: program([*map(Tensor.contiguous, xs[:given]), *xs[given:]]), captured

    return compile_trace
