"""Tensor functions. Each takes tensors, variables, arrays, lists and symbolic tensors."""

import typing as _typing

from kerasish.base import lazy as _lazy
from kerasish.base import old_paths as _old_paths
from kerasish.graph.op import mask_of as _mask_of
from kerasish.ops import linalg as linalg
from kerasish.ops.activation import *
from kerasish.ops.attention import *
from kerasish.ops.branches import *
from kerasish.ops.convolution import *
from kerasish.ops.core import *
from kerasish.ops.creation import *
from kerasish.ops.crossentropy import *
from kerasish.ops.ctc import *
from kerasish.ops.defined import *
from kerasish.ops.diagonals import *
from kerasish.ops.elementwise import *
from kerasish.ops.indexing import *
from kerasish.ops.linalg import *
from kerasish.ops.loops import *
from kerasish.ops.normalization import *
from kerasish.ops.ordering import *
from kerasish.ops.products import *
from kerasish.ops.reductions import *
from kerasish.ops.scattering import *
from kerasish.ops.shaping import *
from kerasish.ops.stacks import *

if _typing.TYPE_CHECKING:
    import kerasish.ops as _ops
    from kerasish.ops import image as image
    from kerasish.ops.arranging import *
    from kerasish.ops.blocks import *
    from kerasish.ops.complex_numbers import *
    from kerasish.ops.sets import *
    from kerasish.ops.signal import *
    from kerasish.ops.special import *
    from kerasish.ops.statistics import *
    from kerasish.ops.transforms import *

    nn = numpy = _ops

_HOMES = {
    "arranging": """array_split column_stack diagflat dsplit dstack empty empty_like fliplr
        flipud geomspace hsplit identity logspace rearrange rot90 select tri unravel_index
        vander vsplit""",
    "blocks": "fold unfold",
    "complex_numbers": """angle conj conjugate imag isreal polar real view_as_complex
        view_as_real""",
    "image": "",
    "sets": "argpartition isin unique",
    "signal": """bartlett blackman correlate extract_sequences fft fft2 hamming hanning ifft2
        irfft istft kaiser rfft stft""",
    "special": """allclose arccosh arcsinh arctanh bitwise_and bitwise_invert bitwise_left_shift
        bitwise_not bitwise_or bitwise_right_shift bitwise_xor cbrt copysign deg2rad erfc erfinv
        exp2 fabs float_power fmax fmin fmod gammainc gcd heaviside hypot i0 isneginf isposinf
        lcm ldexp left_shift lgamma logaddexp logaddexp2 nextafter rad2deg right_shift
        saturate_cast signbit sinc trunc view""",
    "statistics": """cdist corrcoef cov histogram nanargmax nanargmin nancumprod nancumsum
        nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar
        percentile psnr ptp trapezoid""",
    "transforms": "associative_scan grad jvp vectorize vectorized_map",
}
if not _typing.TYPE_CHECKING:  # They cannot compute it, and go by the stars above.
    __all__ = [name for name, x in vars().items() if name[0] != "_" and callable(x)]
    __all__ += ["image", "linalg", *" ".join(_HOMES.values()).split()]

_old_paths.serve_old_names(__name__)
_lazy.offer(__name__, _HOMES)
