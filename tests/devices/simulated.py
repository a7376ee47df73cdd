"""A second device for a machine that has none: torch's `privateuseone`, over the host's memory.

Its tensors are plain `torch.Tensor`s, and its module has the names of `torch.cuda` that kerasish
uses, so the library runs the code that a GPU gets. It is as strict as CUDA: it refuses a tensor of
the host's, reports waits, and its graphs replay fixed addresses and fixed numbers.

`install` changes torch for the whole process. torch aborts it if Python raises in a backward pass.
"""

from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch
from torch import Tensor
from torch.utils import backend_registration

aten = torch.ops.aten
_CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_ON_LAYOUT = {"set_", "is_set_to", "as_strided_"}
_ALSO = "convolution", "convolution_backward", "_foreach_", "_fused_adam_"
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# A captured step watches all Python that is not torch's, and these kernels stand for torch's own.
__spec__ = torch.__spec__


def can_install():
    return hasattr(backend_registration, "_setup_privateuseone_for_python_backend")


class Event:
    """It is reached as late as may be: once it is waited for. Only then do copies arrive."""

    def __init__(self):
        self.arriving, module.arriving, self.is_reached = module.arriving, [], False

    def query(self):
        return self.is_reached

    def synchronize(self):
        self.is_reached = True
        for target, source in self.arriving:
            target.copy_(source)


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass

    def record_event(self):
        return Event()


class Graph:
    """Kernels with the memory and the numbers that they were launched with."""

    def __init__(self):
        self.kernels = []

    def pool(self):
        return id(self)

    def replay(self):
        module.launch("replay")
        with torch._C.DisableTorchFunction():
            for _, run, results in self.kernels:
                for kept, new in zip(results, _tensors(run()), strict=True):
                    kept.copy_(new)


class Module(backend_registration._DummyBackendModule if can_install() else object):
    """What `torch.cuda` is for CUDA.

    Attributes:
        launched: The names of the kernels so far, if a test has set it to a list.
        sent: How many bytes have come from the host.
    """

    Stream, CUDAGraph = Stream, Graph
    has_float64, refuses_waits, free_bytes = True, False, 1 << 30
    launched, sent, capturing = None, 0, None

    def __init__(self):
        self.arriving, self.default_generators = [], [torch.Generator()]

    def launch(self, name):
        if self.launched is not None:
            self.launched.append(name)

    def wait(self, why):
        if self.capturing is not None or self.refuses_waits:
            raise RuntimeError(f"{why} waits for the device")

    def set_sync_debug_mode(self, mode):
        self.refuses_waits = mode == "error"

    def mem_get_info(self, device=None):
        return self.free_bytes, 1 << 30

    def current_stream(self, device=None):
        return Stream()

    def stream(self, stream):
        return nullcontext()

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed_all(self, seed):
        self.default_generators[0].manual_seed(seed)

    def get_rng_state(self, device=None):
        return self.default_generators[0].get_state()

    def set_rng_state(self, state, device=None):
        self.default_generators[0].set_state(state)

    @contextmanager
    def graph(self, graph, pool=None, stream=None, capture_error_mode=None):
        """A capture runs nothing. So what is written is put back, and what is made is spoilt."""
        self.capturing, self.written, draws = graph, [], self.get_rng_state()
        try:
            yield
        finally:
            self.capturing = None
            self.set_rng_state(draws)
            for x, before in reversed(self.written):
                x.copy_(before)
            for op, _, results in graph.kernels:
                for x in results if not op._schema.is_mutable else ():
                    x.untyped_storage().fill_(255)


module = Module()


def _is_ours(x):
    return isinstance(x, Tensor) and not x.is_cpu


def _tensors(x):
    if isinstance(x, list | tuple):
        return [y for item in x for y in _tensors(item)]
    return [x] if isinstance(x, Tensor) else []


def _on_host(x):
    """A tensor of the CPU's over the same memory."""
    empty = torch.empty(0, dtype=x.dtype, device="cpu")
    memory = getattr(x.untyped_storage(), "host", None)
    if memory is None:
        return empty.view(x.shape)
    return empty.set_(memory, x.storage_offset(), x.shape, x.stride())


def _point(x, host):
    memory = host.untyped_storage()
    ours = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), x.device, memory.nbytes()
    )
    ours.host = memory
    layout = host.storage_offset(), host.shape, host.stride()
    aten.set_.source_Storage_storage_offset.redispatch(_CPU_KEY, x, ours, *layout)
    return x


def _on_device(y):
    if isinstance(y, list | tuple):
        return type(y)(map(_on_device, y))
    if not isinstance(y, Tensor):
        return y
    if y.dtype is torch.float64 and not module.has_float64:
        raise TypeError("This device has no float64.")
    return _point(torch._C._acc.create_empty_tensor((0,), y.dtype), y)


def _argument(op, x, is_listed=False):
    if isinstance(x, list | tuple):
        return [_argument(op, item, True) for item in x]
    if isinstance(x, torch.device):
        return torch.device("cpu")
    if not isinstance(x, Tensor):
        return x
    if _is_ours(x):
        return _on_host(x)
    if x.ndim or is_listed:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    return x.clone()  # A number, which a kernel gets at its launch.


class Signature:
    """What an operator's schema says, which is slow to ask."""

    def __init__(self, op):
        arguments, self.name = op._schema.arguments, op._schema.name.removeprefix("aten::")
        self.names = [a.name for a in arguments]
        self.tensors = [a.name for a in arguments if str(a.type) == "Tensor"]
        self.written = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
        if self.name == "native_batch_norm":  # Its schema does not say so.
            self.written += ["running_mean", "running_var"]
        self.is_indexing = self.name in ("index", "_index_put_impl_")
        self.waits = not (self.is_indexing or _WAITING_TAGS.isdisjoint(op.tags))


_signature = cache(Signature)


def _kernel(op, *args, **kwargs):
    """Runs `op` on the host's views of its arguments."""
    with torch._C.DisableTorchFunction():
        signature = _signature(op)
        module.launch(signature.name)
        indices = _tensors(args[1]) if signature.is_indexing else ()
        if signature.waits or any(x.dtype is torch.bool for x in indices):
            module.wait(op)
        given = dict(zip(signature.names, args, strict=False)) | kwargs
        hosts = {name: _argument(op, x) for name, x in given.items()}
        if "generator" in signature.names and hosts.get("generator") is None:
            hosts["generator"] = module.default_generators[0]
        targets, written = (_tensors([*map(x.get, signature.written)]) for x in (given, hosts))
        if not all(map(_is_ours, targets)):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
        # A number that torch has wrapped in a tensor comes as a number again.
        is_exact = all(isinstance(given[name], Tensor) for name in signature.tensors)
        args = [hosts.pop(name) for name in signature.names[: len(args)]]
        run = partial(op if is_exact else op.overloadpacket, *args, **hosts)
        if module.capturing is None:
            result = run()
        else:
            module.written += [(host, host.clone()) for host in written if host.numel()]
            module.capturing.kernels.append((op, run, _tensors(result := run())))
        if not written:
            return _on_device(result)
        owners = dict(zip(map(id, written), targets, strict=True))
        for x, host in zip(targets, written, strict=True):
            if x.shape != host.shape:
                _point(x, host)
        if signature.name.startswith("_foreach_"):
            torch._C._increment_version(targets)
        found = [owners[id(y)] if id(y) in owners else _on_device(y) for y in _tensors(result)]
        return tuple(found) if len(found) > 1 else found[0] if found else None


def _copy(target, source, non_blocking=False):
    if _is_ours(target) and _is_ours(source):
        return _kernel(aten.copy_.default, target, source)
    with torch._C.DisableTorchFunction():
        is_pinned = getattr((source if _is_ours(target) else target).untyped_storage(), "pinned", 0)
        if not (non_blocking and is_pinned) or module.capturing is not None:
            module.wait("A copy between it and the host")
        if _is_ours(target):
            module.sent += source.nbytes
            _on_host(target).copy_(source)
        elif non_blocking:
            module.arriving.append((target, _on_host(source).clone()))
            target.untyped_storage().fill_(0)
        else:
            target.copy_(_on_host(source))
    return target


def _pinned(x):
    x = x.clone()
    x.untyped_storage().pinned = True
    return x


def _to_copy(x, dtype=None, device=None, non_blocking=False, memory_format=None, **rest):
    with torch._C.DisableTorchFunction():
        options = {"dtype": dtype, "device": device, "memory_format": memory_format}
        y = torch.empty_like(x, **options)
        return _copy(_pinned(y) if non_blocking and y.is_cpu else y, x, non_blocking)


def _lstm_cell(from_input, from_state, carry, input_bias=0, state_bias=0):
    i, f, g, o = (from_input + from_state + input_bias + state_bias).chunk(4, 1)
    carry = f.sigmoid() * carry + i.sigmoid() * g.tanh()
    return o.sigmoid() * carry.tanh(), carry, carry


def _gru_cell(from_input, from_state, state, input_bias=0, state_bias=0):
    given, own = (from_input + input_bias).chunk(3, 1), (from_state + state_bias).chunk(3, 1)
    reset, update = ((a + b).sigmoid() for a, b in zip(given[:2], own[:2], strict=True))
    new = (given[2] + reset * own[2]).tanh()
    return new + update * (state - new), new


def _refuse_backward(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _like_cudnn(op, x, states, weights, has_biases, layers, dropout, train, *rest):
    """It reads the weights' addresses, and keeps nothing for a backward pass in eval mode."""
    if hasattr(x, "fake_mode"):
        raise RuntimeError("Cannot access data pointer of Tensor (e.g. FakeTensor)")
    module.launch("cudnn_rnn")
    arguments = x, states, weights, has_biases, layers, dropout, train, *rest
    results = op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)
    for y in results:
        if y.requires_grad and not train:
            torch.Tensor.register_hook(y, _refuse_backward)
    return results


def _operator(name):
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def install():
    """Gives the device's name."""
    from kerasish.backend.torch import randomness

    backend_registration._setup_privateuseone_for_python_backend("sim", module)
    module.library = library = torch.library.Library("aten", "IMPL")
    names = set(torch._C._dispatch_get_registrations_for_dispatch_key("CPU"))
    everything = torch._C._dispatch_get_all_op_names()
    names.update(name for name in everything if name.removeprefix("aten::").startswith(_ALSO))
    for name in names:
        if name.startswith("aten::"):
            op = _operator(name)
            if op.is_view or op._schema.name.removeprefix("aten::") in _ON_LAYOUT:
                library.impl(op, partial(op.redispatch, _CPU_KEY), "PrivateUse1")
            else:
                library.impl(op, partial(_kernel, op), "PrivateUse1")
    library.impl("copy_", _copy, "PrivateUse1")
    library.impl("_to_copy", _to_copy, "PrivateUse1")
    differentiable = {
        "_thnn_fused_lstm_cell": _lstm_cell,
        "_thnn_fused_gru_cell": _gru_cell,
        "_has_compatible_shallow_copy_type": lambda x, other: True,
    }
    for name in "lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input":
        differentiable[name] = partial(_like_cudnn, _operator(name))
    for name, kernel in differentiable.items():
        library.impl(name, kernel, "AutogradPrivateUse1")
    # A device that is written in Python cannot have these three.
    Tensor.pin_memory, Tensor.record_stream = _pinned, lambda x, stream: None
    randomness.Generator = lambda device: torch.Generator()
    return "sim"
