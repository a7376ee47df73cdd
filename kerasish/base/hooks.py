"""Refuses overrides of methods that Keras calls and we do not, which would silently do nothing."""

import functools
from collections.abc import Iterator
from typing import Any

from kerasish.base.built_in import built_in_names, has_built_in, is_built_in

_SLOTS = "add_variable add_variable_from_reference add_optimizer_variables"
_ADAPTING = {"adapt": "update_state finalize_state"}
# By built-in class: the method to override instead, and the hooks that stand behind it in Keras.
_UNCALLED: dict[str, dict[str, str]] = {
    "Layer": {"__call__": "_maybe_build _set_mask_metadata symbolic_call"},
    "Network": {"call": "_run_through_graph _run_internal_graph _standardize_inputs"},
    "Model": {
        "train_step": "make_train_function _make_train_function train_function",
        "test_step": "make_test_function _make_test_function test_function",
        "predict_step": "make_predict_function _make_predict_function predict_function",
        "train_step and test_step": "_compute_loss",
        "compute_loss": "_aggregate_additional_loss _get_regularization_losses",
        "fit": "_should_eval",
    },
    "Attention": {"call": "_calculate_scores _apply_scores _calculate_score_mask"},
    "ProjectedAttention": {
        "call": "_compute_attention _masked_softmax _compute_attention_mask _compute_causal_mask "
        "_compute_sliding_window_mask",
        "build": "_build_attention _build_from_signature _make_output_dense "
        "_get_common_kwargs_for_sublayer",
    },
    "Quantizable": {"build": "quantized_build _int8_build _int4_build"},
    "RNN": {"call": "inner_loop _maybe_config_dropout_masks _maybe_reset_dropout_masks"},
    "Cell": {
        "call": "get_dropout_mask get_recurrent_dropout_mask get_dropout_mask_for_cell "
        "get_recurrent_dropout_mask_for_cell _create_dropout_mask _create_recurrent_dropout_mask "
        "_compute_carry_and_output _compute_carry_and_output_fused input_conv recurrent_conv"
    },
    "Concatenate": {"call": "_merge_function"},
    "Dot": {"call": "_merge_function"},
    "Conv": {"call": "_compute_causal_padding"},
    "BatchNormalization": {
        "call": "_moments _calculate_mean_and_var _assign_moving_average _fused_batch_norm "
        "_get_training_value _renorm_correction_and_moments _update_renorm_statistics"
    },
    "GroupNormalization": {"call": "_apply_normalization _reshape_into_groups"},
    "SpectralNormalization": {"call": "normalized_weights normalize_weights"},
    "UpSampling": {"call": "_resize_images _resize_volumes"},
    "ImageLayer": {
        "call": "transform_single_image transform_single_label transform_single_bounding_box "
        "transform_single_segmentation_mask augment_image "
        "_transform_images _flip_inputs _adjust_contrast _center_crop _random_crop "
        "_translate_inputs _get_translation_matrix _zoom_inputs _get_zoom_matrix"
    },
    "Hashing": {"call": "_hash_values_to_bins"},
    "Normalization": _ADAPTING,
    "Discretization": _ADAPTING,
    "Lookup": _ADAPTING | {"call": "_lookup_dense _preprocess"},
    "Optimizer": {
        "update_step": "_resource_apply_dense _resource_apply get_updates _update_step "
        f"assign assign_add assign_sub {_SLOTS}",
        "apply": "get_gradients compute_gradients _compute_gradients aggregate_gradients "
        "_aggregate_gradients _transform_gradients _transform_unaggregated_gradients "
        "_transform_loss _clip_gradients _clip_by_norm _filter_empty_gradients "
        "_apply_weight_decay _use_weight_decay _is_excluded_from_weight_decay "
        "_get_current_learning_rate _decayed_lr _backend_apply_gradients _backend_update_step "
        "_update_model_variables_moving_average _overwrite_model_variables_with_average_value",
    },
    "LossScaleOptimizer": {"apply": "check_finite _unscale_grads"},
    "Muon": {"update_step": "_should_use_adamw _adamw_update_step _muon_update_step"},
    "CosineDecay": {"__call__": "_decay_function _warmup_function"},
    "AUC": {"result": "interpolate_pr_auc"},
    "MonitorCallback": {"on_epoch_end": "_set_monitor_op"},
    "ModelCheckpoint": {
        "on_epoch_end": "_save_model _should_save_model _get_file_path",
        "on_train_batch_end": "_should_save_on_batch",
    },
    "BackupAndRestore": {"on_epoch_end": "_save_model _load_model _should_save_on_batch"},
    "ReduceLROnPlateau": {"on_epoch_end": "in_cooldown", "on_train_begin": "_reset"},
    "TensorBoard": {"on_epoch_end": "_collect_learning_rate _log_epoch_metrics _log_embeddings"},
}
NAMES = frozenset(n for row in _UNCALLED.values() for names in row.values() for n in names.split())


@functools.cache
def _hooks_of(cls: Any) -> dict[str, str]:
    """Each hook that would be in vain on `cls`, and the method to override instead."""
    rows = (_UNCALLED.get(base, {}) for base in reversed(built_in_names(cls)))
    return {n: method for row in rows for method, names in row.items() for n in names.split()}


def _overridden(instance: object) -> Iterator[str]:
    spaces = [vars(instance), *(vars(c) for c in type(instance).__mro__ if not is_built_in(c))]
    hooks = _hooks_of(type(instance))  # type: ignore[arg-type]
    return (name for space in spaces for name in hooks if callable(space.get(name)))


def _refusal(cls: Any, hook: str) -> NotImplementedError:
    return NotImplementedError(
        f"{cls.__name__} overrides {hook}, a method of Keras that kerasish never calls. "
        f"Override {_hooks_of(cls)[hook]} instead. If only your own code calls it, rename it."
    )


def _guard(owner: type, method: str) -> None:
    """A user's `method` may call the hook itself, but the built-in one behind it does not."""
    run = vars(owner)[method]
    if hasattr(run, "refuses_hooks"):
        return

    @functools.wraps(run)
    def guarded(self: object, *args: Any, **kwargs: Any) -> Any:
        for hook in _overridden(self):
            if method in _hooks_of(type(self))[hook].split():  # type: ignore[arg-type]
                raise _refusal(type(self), hook)
        return run(self, *args, **kwargs)

    guarded.refuses_hooks = True  # type: ignore[attr-defined]
    setattr(owner, method, guarded)


def check_override(cls: Any, hook: str) -> None:
    for method in filter(None, _hooks_of(cls).get(hook, "").split(" and ")):
        if has_built_in(cls, method):
            raise _refusal(cls, hook)
        _guard(next(c for c in cls.__mro__ if is_built_in(c) and method in vars(c)), method)


def check(instance: object) -> None:
    for hook in _overridden(instance):
        check_override(type(instance), hook)
