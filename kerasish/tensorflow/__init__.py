"""The TensorFlow 2 that Keras programs use: `import kerasish.tensorflow as tf`."""

from kerasish.base import lazy as _lazy
from kerasish.tensorflow import dtypes, errors
from kerasish.tensorflow.dtypes import DType, as_dtype
from kerasish.tensorflow.imports import take_over

__version__ = "2.21.0"
globals().update(dtypes.ALL)
_lazy.offer(__name__, dict.fromkeys("keras data io strings image summary lookup audio".split(), ""))  # noqa: SIM905
