"""Where Keras 3's weights layout has a torch module's arrays: under its `state_dict` keys."""

from collections.abc import Iterator

from kerasish.backend.selection import kernels
from kerasish.layers.torch_wrapper import TorchModuleWrapper
from kerasish.tracking.proxies import Proxy
from kerasish.tracking.trackable import Trackable


def keyed(prefix: str, owner: Trackable) -> Iterator[tuple[str, Proxy]]:
    """For the modules on `owner`'s attributes. Keras knows none in containers.

    It goes by the last walk of `owner`. A tied parameter comes under each of its keys.
    """
    ledger = owner._kerasish_ledger
    variables = {id(variable.for_torch): variable for variable in ledger.proxies}
    for path, module in ledger.modules:
        if vars(owner).get(path) is module:
            is_wrapped = isinstance(owner, TorchModuleWrapper) and path == "module"
            group = prefix if is_wrapped else f"{prefix}{path}/"
            for key, tensor in kernels.module_state(module).items():
                if id(tensor) in variables:
                    yield f"{group}vars/{key}", variables[id(tensor)]
