from tests.layers.cases import Case, enrol, excuse, pick
from tests.support import floats


def allowed(rng, *shape):
    """A mask in which every query sees the first key."""
    mask = rng.random(shape) < 0.6
    mask[..., 0] = True
    return mask


@enrol("Attention", "AdditiveAttention")
def single_head(rng, name):
    options = {"use_scale": pick(rng, True, False)}
    if name == "Attention":
        options["score_mode"] = pick(rng, "dot", "dot", "concat")
    value, key = floats(rng, 3, 5, 2), floats(rng, 3, 5, 4)
    call = {flag: pick(rng, True, False) for flag in ("return_attention_scores", "use_causal_mask")}
    if pick(rng, True, False):
        call["mask"] = [allowed(rng, 3, 2), allowed(rng, 3, 5)]
    return Case(options, [floats(rng, 3, 2, 4), *pick(rng, [key], [value, key])], call)


def projected(rng, options):
    options |= {
        "use_bias": pick(rng, True, True, False),
        "use_gate": pick(rng, False, False, True),
        "kernel_regularizer": pick(rng, None, "l2"),
        "activity_regularizer": pick(rng, None, None, "l2"),
        "sliding_window": pick(rng, None, None, 4),
    }
    call = {
        "value": floats(rng, 3, 4, 6),
        "use_causal_mask": pick(rng, False, True),
        "return_attention_scores": pick(rng, False, True),
    }
    extras = {
        "key": floats(rng, 3, 4, 2),
        "attention_mask": allowed(rng, 3, 4, 4),
        "value_mask": allowed(rng, 3, 4),
    }
    call |= {name: x for name, x in extras.items() if pick(rng, False, True)}
    # Keras leaves the attention mask on the scores, and then masks a loss on them by it.
    return Case(
        options, floats(rng, 3, 4, 6), call, random_in_training=call["return_attention_scores"]
    )


@enrol("MultiHeadAttention")
def multi_head(rng, name):
    options = {
        "num_heads": 2,
        "key_dim": 3,
        "value_dim": pick(rng, None, 4),
        "output_shape": pick(rng, None, 5, (2, 3)),
    }
    if pick(rng, True, True, False):
        return projected(rng, options)
    options["attention_axes"] = pick(rng, None, 1, 2, (1, 2))
    return Case(options, floats(rng, 3, 2, 4, 6), {"value": floats(rng, 3, 2, 4, 5)})


@enrol("GroupedQueryAttention")
def grouped(rng, name):
    heads = {"num_query_heads": 4, "num_key_value_heads": pick(rng, 1, 2, 4)}
    return projected(rng, {"head_dim": 3, **heads})


excuse("Keras lacks it; test_rotary_embedding.py compares it with Llama", "RotaryEmbedding")
