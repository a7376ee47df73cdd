"""`hard_sigmoid` changed its meaning in Keras 3. Each meaning has a name that only we know."""

from typing import Any

from kerasish import activations, ops
from kerasish.base.types import Tensor
from kerasish.graph.op import op
from kerasish.tensors.convert import as_float

OLD_HARD_SIGMOID, NEW_HARD_SIGMOID = "kerasish>keras2_hard_sigmoid", "kerasish>hard_sigmoid"


@op
def keras2_hard_sigmoid(x: Any) -> Tensor:
    """A line from 0 at -2.5 to 1 at 2.5."""
    return ops.clip(as_float(x) * 0.2 + 0.5, 0.0, 1.0)


keras2_hard_sigmoid.__name__ = OLD_HARD_SIGMOID  # Configs refer to a function by this.
activations._family.register(keras2_hard_sigmoid)
activations._family.alias(activations.hard_sigmoid, NEW_HARD_SIGMOID)
