"""Every private name of torch's that kerasish uses, as `private.<plain name>`.

Each entry of the table says where the name is, and has a probe of its behaviour, which runs at
the first use. If the name is missing or fails its probe, the entry gives what is `otherwise` used,
where None tells the caller to take its plain path. An entry without that refuses its `feature`.

The operators in `row_rules.py` and `traces.py` are not here: those tables are only searched for
what torch has run, and whatever is not in them is refused.
"""

import ctypes
import inspect
import math
import pkgutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")
Probe = Callable[[Any], object]


class Entry(NamedTuple):
    where: str  # "module:name", or ".name" for a function that reads that attribute.
    probe: Probe
    otherwise: Any
    feature: str | None


TABLE: dict[str, Entry] = {}


def on_new_thread(function: Callable[[], T]) -> T:
    """torch's modes are a thread's own, so this is outside any trace, hook or `no_grad`."""
    outcome: list[Any] = []

    def run() -> None:
        try:
            outcome.append(function())
        except Exception as error:
            outcome.extend([None, error])

    thread = threading.Thread(target=run, name="kerasish-probe")
    try:
        thread.start()
    except RuntimeError:  # As at the interpreter's exit.
        with torch.inference_mode(False):
            return function()
    thread.join()
    if len(outcome) > 1:
        raise outcome.pop()
    return outcome[0]


def _find(where: str) -> Any:
    return attrgetter(where[1:]) if where.startswith(".") else pkgutil.resolve_name(where)


@cache
def has(name: str) -> bool:
    """Whether torch's own is there, and behaves."""
    entry = TABLE[name]
    try:
        found = _find(entry.where)
        if entry.feature == _TRACE:
            # torch 2.11 crashes once the thread that was the first to enter this has ended.
            with _find(TABLE["FakeTensorMode"].where)():
                pass
        return on_new_thread(lambda: bool(entry.probe(found)))
    except Exception:
        return False


@cache
def works_on(name: str, device: torch.device) -> bool:
    """`has`, for a kernel on a device. One may lack it, or ignore an argument."""

    def probe() -> bool:
        with device:
            return bool(TABLE[name].probe(_find(TABLE[name].where)))

    try:
        return has(name) and on_new_thread(probe)
    except Exception:
        return False


def need(feature: str, *names: str) -> None:
    """Refuses `feature` unless all these are torch's own."""
    for name in names:
        if not has(name):
            raise NotImplementedError(
                f"kerasish cannot {feature} with torch {torch.__version__}, whose "
                f"{TABLE[name].where.replace(':', '.').lstrip('.')} is missing or has changed. "
                "Install torch 2.11 to 2.14, or a later kerasish."
            )


def _get(name: str) -> Any:
    if name in globals():
        return globals()[name]
    if name not in TABLE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    entry = TABLE[name]
    if entry.feature:
        need(entry.feature, name)
    globals()[name] = found = _find(entry.where) if has(name) else entry.otherwise
    return found


def __getattr__(name: str) -> Any:
    """Only for a first use. After that the name is a global, and costs what torch's does."""
    return _get(name)


def _entry(
    name: str, where: str, *, otherwise: Any = None, feature: str | None = None
) -> Callable[[Probe], None]:
    return lambda probe: TABLE.update({name: Entry(where, probe, otherwise, feature)})


def _floats(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _leaf() -> Tensor:
    return _floats(1, 2).requires_grad_()


def _is_near(x: Tensor, *values: float) -> bool:
    return all(abs(a - b) < 1e-5 for a, b in zip(x.tolist(), values, strict=True))


def _in_backward(ask: Callable[[], T], of_all_leaves: bool) -> T:
    x, answers = _leaf(), []
    y = x.sum()
    y.register_hook(lambda gradient: answers.append(ask()))
    y.backward(inputs=None if of_all_leaves else [x])
    return answers[0]


# --- The machinery of DistributedDataParallel.

_REPLICATE = "train in several processes"


def _is_reduced(reducer_class: Any, set_hook: Any) -> bool:
    """Whether the hook gets a bucket, of which a leaf's gradient is a view."""

    def doubled(state: None, bucket: Any) -> torch.futures.Future:
        done: torch.futures.Future = torch.futures.Future()
        done.set_result(bucket.buffer().mul_(1 + bucket.is_last()))
        return done

    x, alone = _leaf(), torch.distributed.ProcessGroup(0, 1)  # type: ignore[call-arg]
    x.grad = _floats(3, 4)
    reducer = reducer_class([x], [[0]], [8], alone, gradient_as_bucket_view=True)
    set_hook(reducer, None, doubled)
    view = x.grad
    reducer.prepare_for_backward([])
    x.sum().backward()
    return _is_near(view, 8, 10)


@_entry("Reducer", "torch.distributed:Reducer", feature=_REPLICATE)
def _(reducer_class: Any) -> object:
    return _is_reduced(reducer_class, _find(TABLE["set_bucket_hook"].where))


@_entry("set_bucket_hook", "torch.distributed:_register_comm_hook", feature=_REPLICATE)
def _(set_hook: Any) -> object:
    return _is_reduced(_find(TABLE["Reducer"].where), set_hook)


@_entry(
    "assign_buckets", "torch.distributed:_compute_bucket_assignment_by_size", feature=_REPLICATE
)
def _(assign: Any) -> object:
    return assign([_floats(1)] * 3, [4, 8])[0] == [[0], [1, 2]]


# --- Overrides of torch's functions.


def _who_overrides() -> tuple[bool, bool]:
    """Whether a subclass is asked now, and whether a mode is."""
    asked = set()

    class Subclass(Tensor):
        @classmethod
        def __torch_function__(cls, *call: Any, **named: Any) -> None:
            asked.add("subclass")

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, *call: Any, **named: Any) -> None:
            asked.add("mode")

    x = _floats(1)
    torch.neg(x.as_subclass(Subclass))
    with Mode():
        torch.neg(x)
    return "subclass" in asked, "mode" in asked


@_entry("no_overrides", "torch._C:DisableTorchFunction", feature="watch or trace a step")
def _(disabled: Any) -> object:
    with disabled():
        inside = _who_overrides()
    return (inside, _who_overrides()) == ((False, False), (True, True))


# Without it, modes are off too. So what relies on a mode needs this one.
@_entry(
    "no_subclasses",
    "torch._C:DisableTorchFunctionSubclass",
    otherwise=lambda: _get("no_overrides")(),
)
def _(disabled: Any) -> object:
    with disabled():
        inside = _who_overrides()
    return (inside, _who_overrides()) == ((False, True), (True, True))


@_entry("with_overrides", "torch._C:_EnableTorchFunction", feature="run Python in a backward pass")
def _(enabled: Any) -> object:
    with _get("no_subclasses")(), enabled():
        return _who_overrides() == (True, True)


# A public function, which reads private attributes of tensors.
@_entry(
    "field_getters",
    "torch.overrides:get_default_nowrap_functions",
    otherwise=lambda: {Tensor.grad.__get__},  # type: ignore[union-attr]
)
def _(getters: Any) -> object:
    return Tensor.grad.__get__ in getters()  # type: ignore[union-attr]


@_entry(
    "DispatchMode",
    "torch.utils._python_dispatch:TorchDispatchMode",
    feature="watch or trace a step",
)
def _(base: Any) -> object:
    class Mode(base):
        def __torch_dispatch__(self, func: Any, *call: Any, **named: Any) -> Tensor:
            return x if func is torch.ops.aten.neg.default else -x

    x = _floats(1)
    with Mode():
        y = -x
    return _is_near(y, 1)


# Without these three, the kernels in `by_hand.py`'s care are not used.
@_entry("dispatch_mode_count", "torch._C:_len_torch_dispatch_stack", otherwise=lambda: 1)
def _(count: Any) -> object:
    with _find(TABLE["DispatchMode"].where)():
        inside = count()
    return (inside, count()) == (1, 0)


@_entry("is_transformed", "torch._C:_are_functorch_transforms_active", otherwise=lambda: True)
def _(ask: Any) -> object:
    torch._C._functorch._vmap_increment_nesting(1, "error")  # `vmap` itself is slow to load.
    inside = ask()
    torch._C._functorch._vmap_decrement_nesting()
    return inside and not ask()


@_entry("is_batched", "torch._C:_functorch.is_legacy_batchedtensor", otherwise=lambda x: True)
def _(ask: Any) -> object:
    # As `is_grads_batched` makes it. That itself would import SymPy.
    return ask(torch._add_batch_dim(x := _floats(1, 2), 0, 0)) and not ask(x)


@_entry("schema", "._schema", feature="watch or trace a step")
def _(schema: Any) -> object:
    found = schema(torch.ops.aten.add_.Tensor)
    arguments = [(a.name, bool(a.alias_info and a.alias_info.is_write)) for a in found.arguments]
    return found.name == "aten::add_" and arguments[:2] == [("self", True), ("other", False)]


# --- Memory.


def _digest(x: Tensor) -> int:
    """Changes when a version would, or else nothing has changed. It reads all of the memory."""
    import xxhash

    with _get("no_subclasses")():
        memory = x.detach().to_dense().untyped_storage()
        whole = torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)
        return xxhash.xxh3_64_intdigest(whole.cpu().numpy().data)


@_entry("version", "._version", otherwise=_digest)
def _(version: Any) -> object:
    x = _floats(1, 2)
    before = version(x), version(x.detach())
    x[:1].zero_()
    return before == (0, 0) and version(x) > 0


def _write_nothing(tensors: Sequence[Tensor]) -> None:
    for x in tensors:
        x.detach().as_strided((0,), (1,)).zero_()


@_entry("increment_version", "torch._C:_increment_version", otherwise=_write_nothing)
def _(increment: Any) -> object:
    x, y = _floats(1), _floats(2)
    increment([x, y])
    return has("version") and _get("version")(x) == _get("version")(y) == 1


@_entry("view_base", "._base")
def _(base: Any) -> object:
    x = _floats(1, 2)
    return base(x) is None and base(x[1:].view(1, 1)) is x


@_entry("may_share_memory", "torch._C:_is_alias_of", otherwise=lambda a, b: True)
def _(is_alias: Any) -> object:
    x = _floats(1, 2)
    return is_alias(x[1:].detach(), x) and not is_alias(x.clone(), x)


@_entry("storage_handle", "._cdata", feature="swap a loop's memory")
def _(handle: Any) -> object:
    # An address, which the next entry follows. The base class's is from C, and so is no other.
    memory = _floats(1).untyped_storage()
    return handle(memory) == vars(torch._C.StorageBase)["_cdata"].__get__(memory)


@_entry("storage_users", "torch._C:_storage_Use_Count")
def _(users: Any) -> object:
    x = _floats(1, 2)
    memory = x.untyped_storage()
    handle = _get("storage_handle")(memory)
    alone, views = users(handle), [x[1:]]
    return (alone, users(handle)) == (2, 2 + len(views))


@_entry("library_file", "torch._C:__file__")
def _(path: Any) -> object:
    return path and ctypes.PyDLL(path).PyInit__C


# --- Kernels.


def _one_by_one(method: str) -> Callable[..., list[Tensor]]:
    def run(tensors: list[Tensor], *others: Any, **named: Any) -> list[Tensor]:
        columns = [x if isinstance(x, list | tuple) else [x] * len(tensors) for x in others]
        rows = zip(tensors, *columns, strict=True)
        return [getattr(x, method)(*rest, **named) for x, *rest in rows]

    return run


def _is_like_method(method: str, others: tuple, named: dict[str, float], kernel: Any) -> bool:
    outcomes = []
    for function in kernel, _one_by_one(method):
        tensors = [_floats(1, 4), _floats(9)]
        rest = [[_floats(2, 3), _floats(5)] if x is list else x for x in others]
        results = function(tensors, *rest, **named)
        outcomes.append([*tensors, *(() if method.endswith("_") else results)])
    pairs = zip(*outcomes, strict=True)
    return all(_is_near(a.view(-1), *b.view(-1).tolist()) for a, b in pairs)


def _foreach(method: str, *others: Any, **named: float) -> None:
    """`list` stands for a second list of tensors."""
    entry = _entry(f"foreach_{method}", f"torch:_foreach_{method}", otherwise=_one_by_one(method))
    entry(partial(_is_like_method, method, others, named))


_foreach("add", 0.5)
_foreach("add_", list, alpha=0.5)
_foreach("addcdiv_", list, list, value=0.5)
_foreach("addcmul_", list, list, value=0.5)
_foreach("clamp_min_", 2.0)
_foreach("copy_", list)
_foreach("lerp_", list, 0.25)
_foreach("mul", list)
_foreach("mul_", 0.5)
_foreach("sqrt_")


@_entry("foreach_norm", "torch:_foreach_norm", otherwise=_one_by_one("norm"))
def _(norms: Any) -> object:
    tensors = [_floats(3, -4), _floats(1, math.nan, 2), _floats(-math.inf, 1)]
    largest, unknown, infinite = torch.stack(norms(tensors, math.inf)).tolist()
    return (largest, infinite) == (4, math.inf) and math.isnan(unknown) and norms(tensors)[0] == 5


@_entry("fused_adam", "torch:_fused_adam_")
def _(update: Any) -> object:
    weight, gradient, mean, velocity, peak = (_floats(x) for x in (1, 2, 4, 4, 16))
    settings = {"beta1": 0.5, "beta2": 0.75, "weight_decay": 0.0, "eps": 1.0}
    half = _floats(0.5)[0]
    for peaks, is_held_back, rate in (
        ([], None, 0.5),
        ([peak], 0, half),
        ([], 1, half),
        ([], 1, 1.0),
    ):
        update(
            [weight], [gradient], [mean], [velocity], peaks, [_floats(1e30)[0]], **settings,
            lr=rate, amsgrad=bool(peaks), maximize=False,
            found_inf=None if is_held_back is None else _floats(is_held_back)[0],
        )  # fmt: skip
    return _is_near(torch.cat([weight, gradient, mean, velocity, peak]), 0.25, 2, 2.5, 4, 16)


def _flag_one_by_one(tensors: list[Tensor], found: Tensor, one: Tensor) -> None:
    for x in tensors:
        found.add_(~x.isfinite().all())


@_entry(
    "flag_non_finite",
    "torch:_amp_foreach_non_finite_check_and_unscale_",
    otherwise=_flag_one_by_one,
)
def _(check: Any) -> object:
    fine, flags = _floats(3), _floats(0, 0, 0)
    for value, flag in zip((3e38, math.nan, -math.inf), flags, strict=True):
        check([fine, _floats(1, value)], flag, _floats(1)[0])
    return _is_near(flags, 0, 1, 1) and _is_near(fine, 3)


@_entry("onednn_linear", "torch:ops.mkldnn._linear_pointwise.default")
def _(linear: Any) -> object:
    x, weight = _floats(1, 2).view(1, 2), _floats(1, 2, 3, 4).view(2, 2)
    return _is_near(linear(x, weight, _floats(1, 2), "none", [], "")[0], 6, 13)


# --- Autograd.


@_entry("set_grad_enabled", "torch._C:_set_grad_enabled", otherwise=torch.set_grad_enabled)
def _(switch: Any) -> object:
    return all((switch(on), torch.is_grad_enabled())[1] is on for on in (False, True))


@_entry("below_autograd", "torch._C:_AutoDispatchBelowADInplaceOrView", otherwise=torch.no_grad)
def _(below: Any) -> object:
    x = _leaf()
    with below():
        y = (-x).exp_().log_()
    return _is_near(y, -1, -2) and not y.requires_grad and (-x).requires_grad


@_entry("run_backward", "torch.autograd:Variable._execution_engine.run_backward")
def _(run: Any) -> object:
    x, unused = _leaf(), _leaf()
    slope, nothing = run((x * x,), (_floats(1, 3),), False, False, (x, unused), True, False)
    return _is_near(slope, 2, 12) and nothing is None and x.grad is None and not slope.grad_fn


@_entry("history_clock", "torch.autograd:_get_sequence_nr", feature="record a GradientTape")
def _(clock: Any) -> object:
    before, y = clock(), -_leaf()
    return y.requires_grad and clock() == before + 1


@_entry("node_clock", "._sequence_nr", feature="record a GradientTape")
def _(clock_of: Any) -> object:
    first = -_leaf()
    between, second = _get("history_clock")(), -first
    return clock_of(first.grad_fn)() < between == clock_of(second.grad_fn)()


@_entry("backward_id", "torch._C:_current_graph_task_id", otherwise=lambda: -1)
def _(current: Any) -> object:
    return current() == -1 and _in_backward(current, True) >= 0


@_entry(
    "after_backward",
    "torch.autograd:Variable._execution_engine.queue_callback",
    feature="give a layer's gradients to a hook",
)
def _(queue: Any) -> object:
    heard: list[int] = []
    _in_backward(lambda: queue(lambda: heard.append(1)), True)
    return heard == [1]


@_entry(
    "is_for_all_leaves",
    "torch.autograd:_is_checkpoint_valid",
    feature="run backward() through a GradientTape's gradient",
)
def _(ask: Any) -> object:
    return _in_backward(ask, True) and not _in_backward(ask, False)


@_entry("is_forward_mode_on", "torch._C:_is_fwd_grad_enabled", feature="trace a function")
def _(ask: Any) -> object:
    class Asking(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return x * ask()

    with torch.no_grad():
        return ask() and _is_near(Asking.apply(_floats(1)), 0)


def is_in_function() -> bool:
    """Whether an `autograd.Function` is running. Only that and inference mode turn this off."""
    return not (_get("is_forward_mode_on")() or torch.is_inference_mode_enabled())


def function_of(context: object) -> object:
    """The `autograd.Function` whose `ctx` this is, if it is one. It is for a message."""
    return vars(type(context)).get("_forward_cls")


@_entry("may_hook_saved", "torch._C:_autograd._saved_tensors_hooks_is_enabled")
def _(ask: Any) -> object:
    with torch.autograd.graph.disable_saved_tensors_hooks("A probe."):
        inside = ask()
    return ask() and not inside and has("top_saved_hooks")


@_entry(
    "top_saved_hooks",
    "torch._C:_autograd._top_saved_tensors_default_hooks",
    feature="recompute for a gradient",
)
def _(top: Any) -> object:
    hooks = torch.autograd.graph.saved_tensors_hooks
    with hooks(torch.neg, torch.neg), hooks(torch.clone, torch.detach):
        inside = top(False)
    return inside == (torch.clone, torch.detach) and top(False) is None


# Without it, nothing is found: memory is freed later, and torch refuses more in-place changes.
@_entry("saved_result", "._raw_saved_result")
def _(saved: Any) -> object:
    packed: list[Tensor] = []
    y = _floats(0).requires_grad_().exp()
    saved(y.grad_fn).register_hooks(lambda x: packed.append(x.detach()), torch.clone)
    return _is_near(packed[0], 1)


@cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_by(node: object, only_result: bool = False) -> Iterator[Any]:
    """What a node keeps for the backward pass. Each has `register_hooks(pack, unpack)`."""
    kind: type = type(node)
    for name in _saved_names(kind) if has("saved_result") else ():
        if not only_result or name == "_raw_saved_result":
            with suppress(RuntimeError):  # A backward pass has freed it.
                saved = getattr(node, name)
                yield from saved if isinstance(saved, tuple) else (saved,)


# By the names that it has had, the latest first.
_CHECKPOINT_GENERATORS = (
    "_checkpoint_without_reentrant_generator_impl",
    "_checkpoint_without_reentrant_generator",
)


def checkpoint_generator(module: object) -> str:
    """The name of what `checkpoint` looks up at each call: it yields once, for the first run."""
    return next(name for name in _CHECKPOINT_GENERATORS if hasattr(module, name))


@_entry("checkpoint_module", "torch.utils.checkpoint:")
def _(module: Any) -> object:
    name, seen = checkpoint_generator(module), []
    own = getattr(module, name)

    def spy(function: object, *rest: object, **options: object) -> Iterator[None]:
        seen.append(function)
        yield

    setattr(module, name, spy)
    try:  # Without the wrapper, which imports Dynamo.
        inspect.unwrap(module.checkpoint)(float, use_reentrant=False)
    finally:
        setattr(module, name, own)
    is_as_known = inspect.isgeneratorfunction(own) and "args" in inspect.signature(own).parameters
    return is_as_known and float in seen and hasattr(module, "CheckpointFunction")


# --- Modules. Their public iterators skip what is shared or None, and take ten times as long.

_MODULES = "use torch modules"


def _module() -> nn.Module:
    module = nn.Module()
    module.weight, module.part = nn.Parameter(_floats(1)), nn.Module()
    module.register_buffer("kept", _floats(2))
    module.register_buffer("unsaved", _floats(3), persistent=False)
    return module


def _holds(names: set[str], table: Any) -> bool:
    module = _module()
    return dict(table(module)) == {name: getattr(module, name) for name in names}


_entry("parameters_of", "._parameters", feature=_MODULES)(partial(_holds, {"weight"}))
_entry("buffers_of", "._buffers", feature=_MODULES)(partial(_holds, {"kept", "unsaved"}))
_entry("children_of", "._modules", feature=_MODULES)(partial(_holds, {"part"}))


@_entry("unsaved_buffers_of", "._non_persistent_buffers_set", feature=_MODULES)
def _(names: Any) -> object:
    return set(names(_module())) == {"unsaved"}


def set_call_wrapper(module: nn.Module, wrapper: Callable | None) -> None:
    """What `module(...)` runs in place of its hooks and `forward`, as `module.compile()` sets."""
    vars(module)["_compiled_call_impl"] = wrapper
    if wrapper is None:
        del vars(module)["_compiled_call_impl"]


@_entry("call_wrapper_of", "._compiled_call_impl", feature=_MODULES)
def _(wrapper_of: Any) -> object:
    module = nn.Identity()
    before = wrapper_of(module)
    set_call_wrapper(module, abs)
    return before is None and wrapper_of(module) is abs and module(-1) == 1


@_entry("unwrapped_call_of", "._call_impl", feature=_MODULES)
def _(call_of: Any) -> object:
    module = nn.Identity()
    module.register_forward_hook(lambda *call: "hooked")
    set_call_wrapper(module, abs)
    return call_of(module)(-1) == "hooked"


def set_tables(module: nn.Module, parameters: object, buffers: object) -> None:
    need(_MODULES, "parameters_of", "buffers_of")
    vars(module).update(_parameters=parameters, _buffers=buffers)


CONVERT = "_apply"  # The method behind `to`, `half` and their kin.


@_entry("convert_module", f"torch.nn:Module.{CONVERT}", feature="present a model as a module")
def _(convert: Any) -> object:
    module, seen = _module(), list[object]()
    convert(module, Tensor.double, True)
    vars(module)[CONVERT] = lambda *args, **kwargs: seen.append(args)
    module.half()
    return seen and module.get_parameter("weight").dtype is torch.float64


RESET = "_reset_parameters"  # What attention and transformer modules call `reset_parameters`.


@_entry("reset_attention", f"torch.nn:MultiheadAttention.{RESET}", feature="clone torch modules")
def _(reset: Any) -> object:
    return len(inspect.signature(reset).parameters) == 1  # A call would draw random numbers.


# --- Traces. These modules are slow to import.

_TRACE = "trace or compile"
FAKE_MODE = "fake_mode"  # The attribute that a traced tensor has, and no other.
WITH_REAL_TENSORS = {"_allow_non_fake_inputs": True}  # For `make_fx`.
SIZE_MODULES = ("torch.fx.", "torch.utils._sympy.")  # They lie between a question and `ShapeEnv`.


def _fake() -> Any:
    with _get("FakeTensorMode")():
        return torch.ones(2)


def _raises(error: type[Exception], method: str) -> bool:
    with suppress(error):
        methodcaller(method)(_fake())
        return False
    return True


@_entry("FakeTensorMode", "torch._subclasses.fake_tensor:FakeTensorMode", feature=_TRACE)
def _(kind: Any) -> object:
    with kind() as mode:
        return vars(torch.ones(2))[FAKE_MODE] is mode


@_entry("FakeTensor", "torch._subclasses.fake_tensor:FakeTensor", feature=_TRACE)
def _(kind: Any) -> object:
    return type(_fake()) is kind


@_entry("is_fake", "torch._subclasses.fake_tensor:is_fake", feature=_TRACE)
def _(is_fake: Any) -> object:
    return is_fake(_fake()) and not is_fake(_floats(1))


@_entry("NeedsValue", "torch._subclasses.fake_tensor:DataDependentOutputException", feature=_TRACE)
def _(error: Any) -> object:
    return _raises(error, "tolist")


@_entry("NeedsShape", "torch._subclasses.fake_tensor:DynamicOutputShapeException", feature=_TRACE)
def _(error: Any) -> object:
    return _raises(error, "nonzero")


@_entry("no_dispatch_modes", "torch.utils._python_dispatch:_disable_current_modes", feature=_TRACE)
def _(disabled: Any) -> object:
    with _get("FakeTensorMode")():
        with disabled():
            inside = torch.ones(1)
        return type(inside) is Tensor and type(torch.ones(1)) is not Tensor


@_entry("no_python_dispatcher", "torch._C:_DisablePythonDispatcher", feature=_TRACE)
def _(disabled: Any) -> object:
    key = torch._C.DispatchKey.PythonDispatcher
    with torch._C._EnablePythonDispatcher(), disabled():
        return not torch._C._dispatch_tls_is_dispatch_key_included(key)


@_entry("copy_to", "torch:ops.aten._to_copy.default", feature=_TRACE)
def _(copy: Any) -> object:
    return copy(_floats(1), dtype=torch.float64).dtype is torch.float64


@_entry("proxy_tensor", "torch.fx.experimental.proxy_tensor:", feature=_TRACE)
def _(module: Any) -> object:
    real, known = _floats(1, 2), []

    def function(x: Tensor) -> Tensor:
        known.append(module.get_proxy_mode().tracer.tensor_tracker.get(x).proxy.node.op)
        return x - real

    traced = module.make_fx(function, tracing_mode="fake", **WITH_REAL_TENSORS)(_floats(0, 0))
    is_right = known == ["placeholder"] and _is_near(traced(_floats(5, 5)), 4, 3)
    return is_right and callable(module.track_tensor_tree)


@_entry("graph_root", "._root", feature=_TRACE)
def _(root: Any) -> object:
    graph = torch.fx.Graph()
    node = graph.placeholder("x")
    return root(graph).prev is node and node.next is root(graph)


@_entry("symbolic_shapes", "torch.fx.experimental.symbolic_shapes:", feature=_TRACE)
def _(module: Any) -> object:
    size = module.ShapeEnv().create_unbacked_symint()
    is_free = module.has_free_symbols
    overridden = "evaluate_expr", "guard_or_defer_runtime_assert"
    return is_free(size) and not is_free(2) and {*overridden} <= {*dir(module.ShapeEnv)}


@_entry("infinite_size", "torch.utils._sympy.numbers:int_oo", feature=_TRACE)
def _(infinity: Any) -> object:
    return infinity > 2**64 and not isinstance(infinity, float)


@_entry("evaluator_of", "._maybe_evaluate_static", feature=_TRACE)
def _(evaluator: Any) -> object:
    sizes = _get("symbolic_shapes").ShapeEnv()
    size = sizes.create_unbacked_symint().node.expr
    sizes.constrain_symbol_range(size, 0, _get("infinite_size"))
    return evaluator(sizes)(size > -1) and evaluator(sizes)(size > 1) is None


# What any trace relies on. The fallbacks of the first three would not do in one.
_TRACING = """
    no_subclasses version set_grad_enabled no_overrides schema FakeTensorMode FakeTensor
    no_dispatch_modes no_python_dispatcher proxy_tensor symbolic_shapes
"""


def need_tracing(*more: str) -> None:
    need(_TRACE, *_TRACING.split(), *more)


@_entry("inductor", "torch._inductor.compile_fx:", feature="compile a step")
def _(module: Any) -> object:
    # To run it would take seconds. If it raises later, the step runs eagerly.
    return "config_patches" in inspect.signature(module.compile_fx).parameters


@_entry("shape_settings", "torch.fx.experimental._config:", feature="export to ONNX")
def _(settings: Any) -> object:
    with settings.patch(backed_size_oblivious=True):
        return settings.backed_size_oblivious
