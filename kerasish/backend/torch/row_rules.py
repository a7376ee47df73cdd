"""What torch's operators do to a batch's rows, and what they are linear in.

The shapes of their results tell the rest: see `row_flow.py`. An operator that is not listed here,
and that torch does not tag as pointwise, is taken to mix rows.
"""

# ruff: noqa: SIM905

from collections.abc import Callable
from typing import Any, NamedTuple

# Takes the axis of the rows in each argument that has them, their ranks, and all arguments.
Spares = Callable[[dict[str, int], dict[str, int], dict[str, Any]], bool]


class Rule(NamedTuple):
    # A sum of products of arguments, such as "self + other alpha". "/x" divides, and "*xs" is a
    # term for each item. "0" and "1" stand for constants. Empty for an operator that is not linear.
    formula: str = ""
    spares: Spares = lambda axes, ranks, args: True  # Whether each row is computed by itself.
    sums: bool = False  # Whether a result without the rows' axis is a sum over them.
    averages: bool = False  # Whether that sum is divided by its number of terms.
    spreads: bool = False  # Whether it may give a result rows that no argument has.
    ignores: tuple[str, ...] = ()  # Arguments that only lend their shape or their memory.


# Sizes, which the results show too, and what a kernel keeps for its backward pass.
IGNORED = frozenset(
    "size sizes input_size input_sizes output_size bias_sizes repeats N out workspace reserve "
    "philox_seed philox_offset rng_state unused cum_seq_q cum_seq_k weight_buf generator "
    "total_weight".split()
)


def _named_axes(args: dict[str, Any], rank: int) -> list[int]:
    named = args.get("dim", args.get("dims"))
    named = [named] if isinstance(named, int) else named or range(rank)
    return [axis % rank for axis in named]


def _off_dim(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    return all(axis not in _named_axes(args, ranks[name]) for name, axis in axes.items())


def _first_axis(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    return not any(axes.values())


def _off_last_two(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    return all(axis < ranks[name] - 2 for name, axis in axes.items())


def _off_padding(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    before = 2 * (ranks["self"] - 1 - axes["self"])
    return not any(args["pad"][before : before + 2])


def _gathers(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    tensors = {name for name in ("self", "index", "src") if isinstance(args.get(name), dict)}
    return axes.keys() == tensors and len(set(axes.values())) == 1 and _off_dim(axes, ranks, args)


def _looks_up(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    """Rows may be the ids, but ids may not pick among rows."""
    if "self" not in axes or "indices" not in args:
        return "self" not in axes or axes["self"] != args["dim"] % ranks["self"]
    return not any(args["indices"][axes["self"] : axes["self"] + 1])


def _puts(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    if "self" in axes:
        return "indices" not in axes and _looks_up(axes, ranks, args)
    return args.get("accumulate", True) and bool(axes.keys() & {"values", "source"})


def _convolves(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    # A second derivative convolves with the rows as channels.
    as_channels = axes == {"input": 1, "weight": 1} and not args["transposed"]
    return axes == {"input": 0} or (as_channels and args["groups"] == 1)


def _normalizes(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    """Training keeps only channels apart, and instance normalization makes each row some."""
    if args.get("training", args.get("train")):
        return axes.get("input") == 1 and args.get("running_mean") is None
    return "input" in axes and _first_axis(axes, ranks, args)


def _recurs(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    return axes.get("input") == (0 if args["batch_first"] and "weight" in args else 1)


def _unweighted(axes: dict[str, int], ranks: dict[str, int], args: dict[str, Any]) -> bool:
    return "weight" not in axes and not args.get("scale_grad_by_freq")


_SHAPED = ("self", "stride")
_TABLE: dict[str, Rule] = {
    "zeros zeros_like new_zeros zero_": Rule("0", spreads=True, ignores=_SHAPED),
    "ones ones_like new_ones": Rule("1", spreads=True, ignores=_SHAPED),
    "full full_like new_full": Rule("fill_value", spreads=True, ignores=_SHAPED),
    "fill": Rule("value", spreads=True, ignores=_SHAPED),
    "scalar_tensor": Rule("s"),
    "rand randn randint rand_like randn_like randint_like normal_ uniform_ bernoulli_ random_ "
    "exponential_": Rule(spreads=True, ignores=_SHAPED),
    "bernoulli normal native_dropout _prelu_kernel log_sigmoid_forward hardswish hardsigmoid mish "
    "softplus elu celu leaky_relu hardtanh gelu silu threshold softshrink hardshrink "
    "floor_divide native_layer_norm _fused_rms_norm": Rule(),
    "copy": Rule("src", spreads=True, ignores=("self",)),
    "clone _to_copy neg lift_fresh_copy": Rule("self"),
    "repeat": Rule("self", spreads=True),
    "add sub": Rule("self + other alpha"),
    "rsub": Rule("other + self alpha"),
    "mul": Rule("self other"),
    "div": Rule("self /other"),
    "addcmul": Rule("self + value tensor1 tensor2"),
    "addcdiv": Rule("self + value tensor1 /tensor2"),
    "lerp": Rule("self + end"),
    "where": Rule("self + other"),
    "masked_fill": Rule("self + value"),
    "cat stack": Rule("*tensors"),
    "sum": Rule("self", sums=True),
    "mean": Rule("self", sums=True, averages=True),
    "amax amin max min argmax argmin any all prod var std var_mean std_mean logsumexp median "
    "linalg_vector_norm norm count_nonzero aminmax": Rule(),
    "mm bmm": Rule("self mat2", sums=True),
    "mv": Rule("self vec", sums=True),
    "dot": Rule("self tensor", sums=True),
    "addmm": Rule("self beta + mat1 mat2 alpha", sums=True),
    "addmv": Rule("self beta + mat vec alpha", sums=True),
    "baddbmm": Rule("self beta + batch1 batch2 alpha", sums=True),
    "_softmax _safe_softmax _log_softmax cumprod cummax cummin logcumsumexp sort topk glu": Rule(
        spares=_off_dim
    ),
    "cumsum flip roll": Rule("self", _off_dim),
    "_softmax_backward_data _log_softmax_backward_data glu_backward slice_backward": Rule(
        "grad_output", _off_dim
    ),
    "select_backward": Rule("grad_output"),
    "tril triu": Rule("self", _off_last_two),
    "constant_pad_nd": Rule("self + value", _off_padding),
    "gather": Rule("self", _gathers),
    "scatter scatter_add": Rule("self + src + value", _gathers),
    "index index_select": Rule("self", _looks_up),
    "index_add": Rule("self + source alpha", _puts, sums=True),
    "index_put _index_put_impl": Rule("self + values", _puts, sums=True),
    "embedding": Rule("weight", _unweighted),
    "embedding_dense_backward": Rule("grad_output", _unweighted, sums=True),
    "convolution": Rule("input weight + bias", _convolves, sums=True),
    "convolution_backward": Rule("grad_output", _first_axis, sums=True),
    "native_layer_norm_backward _fused_rms_norm_backward": Rule("grad_out", sums=True),
    "native_group_norm": Rule(spares=_first_axis),
    "native_group_norm_backward": Rule("grad_out", _first_axis, sums=True),
    "native_batch_norm cudnn_batch_norm": Rule(spares=_normalizes),
    "native_batch_norm_backward": Rule("grad_out", _normalizes, sums=True),
    "mkldnn_rnn_layer _cudnn_rnn": Rule(spares=_recurs),
    "mkldnn_rnn_layer_backward _cudnn_rnn_backward": Rule(
        "grad_output + grad_hy + grad_cy", _recurs, sums=True
    ),
    "gelu_backward silu_backward sigmoid_backward tanh_backward threshold_backward elu_backward "
    "leaky_relu_backward hardtanh_backward softplus_backward hardswish_backward mish_backward "
    "hardsigmoid_backward log_sigmoid_backward native_dropout_backward _prelu_kernel_backward "
    "logit_backward": Rule("grad_output"),
}
RULES = {name: rule for names, rule in _TABLE.items() for name in names.split()}

# Kernels that take a batch along their first axis, and are linear in the gradient that they get.
for _name in (
    "max_pool2d_with_indices max_pool3d_with_indices avg_pool2d avg_pool3d _adaptive_avg_pool2d "
    "_adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d upsample_nearest1d "
    "upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d "
    "upsample_bicubic2d upsample_trilinear3d _upsample_nearest_exact2d _upsample_bilinear2d_aa "
    "reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d grid_sampler_2d "
    "pixel_shuffle pixel_unshuffle im2col col2im"
).split():
    RULES[_name] = Rule(spares=_first_axis)
    RULES[f"{_name}_backward"] = Rule("grad_output", _first_axis)
for _name in (
    "flash_attention_for_cpu",
    "flash_attention",
    "efficient_attention",
    "cudnn_attention",
):
    RULES[f"_scaled_dot_product_{_name}"] = Rule(spares=_first_axis)
    RULES[f"_scaled_dot_product_{_name}_backward"] = Rule("grad_out + grad_out_", _first_axis)

# Their `reduction` is 0 for none, 1 for the mean and 2 for the sum.
LOSSES = frozenset(
    "mse_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits "
    "nll_loss_forward nll_loss nll_loss2d_forward nll_loss2d".split()
)
for _name in LOSSES:
    _spares = _first_axis if _name.startswith("nll") else Rule().spares
    RULES[_name] = Rule(spares=_spares, sums=True)
    RULES[f"{_name}_backward"] = Rule("grad_output", _spares)

POINTWISE = Rule()
VIEWS = frozenset("_unsafe_view unsafe_split unsafe_split_with_sizes".split())  # Though undeclared.
# They give memory, and no values.
BLANK = frozenset("empty empty_like new_empty empty_strided new_empty_strided".split())


def rule_for(name: str, is_pointwise: bool) -> Rule | None:
    """An operator that works in place follows the rule of the one that does not."""
    return RULES.get(name) or RULES.get(name.rstrip("_"), POINTWISE if is_pointwise else None)
