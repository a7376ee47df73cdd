import numpy as np

from tests.layers.cases import Case, enrol, pick
from tests.support import floats

_NEEDS_TENSORFLOW = "Keras needs TensorFlow for it; see preprocessing/test_against_tensorflow.py"
_MODES = "int", "one_hot", "multi_hot", "count"
_WORDS = np.array(["a", "b", "ёж", "猫", "?", ""], object)


def _vocabulary(rng, tokens):
    mode = pick(rng, *_MODES, "tf_idf")
    options = {"vocabulary": tokens, "output_mode": mode} | pick(
        rng, {}, {"max_tokens": 9, "pad_to_max_tokens": True}
    )
    return options | ({"idf_weights": [0.5, 1.0, 2.0]} if mode == "tf_idf" else {})


@enrol("StringLookup", "IntegerLookup")
def lookup(rng, name):
    pool = _WORDS if name == "StringLookup" else np.array([7, 2**60 + 1, -3, 2**60, 5, 0])
    tokens = pool.tolist()
    options = _vocabulary(rng, tokens[:3]) | {
        "num_oov_indices": pick(rng, 1, 3),
        "mask_token": pick(rng, None, tokens[-1]),
    }
    inputs = rng.choice(pool, (4, pick(rng, 1, 3)))
    if options["output_mode"] == "int" and pick(rng, False, True):
        options["invert"], inputs = True, rng.integers(0, 8, (4, 3))
    return Case(options, inputs, differs_from_keras=_NEEDS_TENSORFLOW)


@enrol("TextVectorization")
def text_vectorization(rng, name):
    options = _vocabulary(rng, ["a", "ёж", "a b"]) | {
        "split": pick(rng, "whitespace", "character", None),
        "ngrams": pick(rng, None, 2),
    }
    if options["output_mode"] == "int":
        options["output_sequence_length"] = pick(rng, None, 4)
    texts = np.array([["A b, Ёж!"], [""], ["a"]], object)
    return Case(options, texts, differs_from_keras=_NEEDS_TENSORFLOW)


@enrol("Hashing")
def hashing(rng, name):
    options = {"num_bins": 5, "salt": pick(rng, None, 7), "output_mode": pick(rng, *_MODES)}
    inputs = rng.choice(pick(rng, _WORDS, np.arange(50)), (4, pick(rng, 1, 3)))
    return Case(options, inputs, differs_from_keras=_NEEDS_TENSORFLOW)


@enrol("HashedCrossing")
def hashed_crossing(rng, name):
    shape = pick(rng, (4,), (4, 1))
    columns = [rng.choice(pool, shape) for pool in (_WORDS, np.arange(50), _WORDS)]
    options = {"num_bins": 5, "output_mode": pick(rng, *_MODES[:2])}
    return Case(options, columns[: pick(rng, 2, 3)], differs_from_keras=_NEEDS_TENSORFLOW)


@enrol("CategoryEncoding")
def category_encoding(rng, name):
    options = {"num_tokens": 4, "output_mode": pick(rng, *_MODES[1:])}
    ids = rng.integers(0, 4, (3, pick(rng, 1, 5))).astype("int32")
    weighted = options["output_mode"] == "count" and pick(rng, False, True)
    return Case(options, ids, {"count_weights": floats(rng, *ids.shape)} if weighted else {})


@enrol("Discretization")
def discretization(rng, name):
    options = {"bin_boundaries": [-0.5, 0.1, 1.0], "output_mode": pick(rng, *_MODES)}
    return Case(options, floats(rng, 4, pick(rng, 1, 3)))


@enrol("Normalization")
def normalization(rng, name):
    options = pick(
        rng,
        {},
        {"axis": None},
        {"axis": (1, 2)},
        {"axis": 1},
        {"mean": 2.0, "variance": 3.0},
        {"mean": [1.0, 2.0, 3.0], "variance": [4.0, 5.0, 6.0]},
    )
    return Case(options | {"invert": pick(rng, False, True)}, floats(rng, 4, 2, 3))


@enrol("Rescaling")
def rescaling(rng, name):
    options = {"scale": pick(rng, 1 / 255, 2, [1.0, 2.0, 3.0]), "offset": pick(rng, 0.0, -1)}
    return Case(options, pick(rng, floats(rng, 2, 3), rng.integers(0, 255, (2, 4, 4, 3), "uint8")))


@enrol("Pipeline")
def pipeline(rng, name):
    def options(library):
        layers = library.layers
        return {"layers": [layers.Rescaling(2.0), layers.BatchNormalization(), layers.Dense(2)]}

    return Case(options, floats(rng, 4, 3))


def _images(rng):
    data_format = pick(rng, "channels_last", "channels_first")
    shape = (2, 7, 9, 3) if data_format == "channels_last" else (2, 3, 7, 9)
    return {"data_format": data_format}, floats(rng, *shape)


@enrol("Resizing")
def resizing(rng, name):
    options, images = _images(rng)
    options |= {"height": pick(rng, 4, 10), "width": pick(rng, 5, 12)}
    options |= pick(rng, {}, {"crop_to_aspect_ratio": True}, {"antialias": True})
    return Case(options, images)


@enrol("CenterCrop", "RandomCrop")
def crop(rng, name):
    options, images = _images(rng)
    options |= {"height": pick(rng, 4, 7, 10), "width": pick(rng, 4, 6)}
    why = "in inference Keras does not crop, against its documentation" * (name == "RandomCrop")
    return Case(options, images, differs_from_keras=why)


@enrol("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation")
@enrol("RandomBrightness", "RandomContrast")
def augmentation(rng, name):
    options, images = _images(rng)
    factor = pick(rng, 0.2, (0.1, 0.3))
    options |= {
        "RandomFlip": {"mode": pick(rng, "horizontal", "vertical")},
        "RandomZoom": {"height_factor": factor},
        "RandomTranslation": {"height_factor": factor, "width_factor": 0.1},
    }.get(name, {"factor": factor})
    return Case(options | {"seed": pick(rng, None, 3)}, images, random_in_training=True)


# One mix each, since they do nothing in inference. test_augmentation.py has their numbers.
@enrol("RandomHue", "RandomSaturation", "RandomColorDegeneration", "RandomSharpness", mixes=1)
@enrol("RandomInvert", "RandomErasing", "RandomGaussianBlur", "RandomElasticTransform", mixes=1)
@enrol("RandomPerspective", "RandomGrayscale", "RandomPosterization", "RandomShear", mixes=1)
@enrol("Solarization", "RandomColorJitter", "RandAugment", "AugMix", mixes=1)
@enrol("CutMix", "MixUp", "Mosaic", mixes=1)
def modern_augmentation(rng, name):
    options, images = _images(rng)
    factor = pick(rng, 0.2, (0.1, 0.3))
    options |= {
        "RandomGrayscale": {"factor": 0.3},
        "RandomPosterization": {"factor": pick(rng, 4, (2, 5))},
        "RandomShear": {"x_factor": factor},
        "Solarization": {"threshold_factor": factor},
        "RandomColorJitter": {"hue_factor": factor, "contrast_factor": 0.1},
        "MixUp": {"alpha": 0.4},
        "Mosaic": {"offset": factor},
    }.get(name, {"factor": factor})
    return Case(options | {"seed": pick(rng, None, 3)}, images, random_in_training=True)


@enrol("AutoContrast", "ContrastLimitedAdaptiveHistogramEqualization")
@enrol("Equalization", "MaxNumBoundingBoxes", mixes=1)
def histogram(rng, name):
    options, images = _images(rng)
    if name == "MaxNumBoundingBoxes":
        return Case(options | {"max_number": 3}, images)
    top = pick(rng, 1, 255)
    options["value_range"] = (0, top)
    if name.startswith("Contrast"):  # Keras on torch pads differently from its other backends.
        options |= {"tile_grid_size": pick(rng, (1, 3), (7, 1)), "clip_limit": pick(rng, 0, 30.0)}
    is_first = name == "AutoContrast" and options["data_format"] == "channels_first"
    images = rng.uniform(0, top, images.shape).astype("float32")
    why = "Keras makes a cycle of it in a graph" * (name == "Equalization")
    return Case(options, images, differs_from_keras=why or "Keras takes the wrong axes" * is_first)


@enrol("MelSpectrogram")
def mel_spectrogram(rng, name):
    options = {"fft_length": 32, "sequence_stride": 8, "num_mel_bins": 4, "sampling_rate": 8000}
    options |= pick(rng, {}, {"power_to_db": False, "mag_exp": 1}, {"top_db": 6, "ref_power": 2})
    options |= pick(rng, {}, {"sequence_length": 24, "window": "hamming"}, {"max_freq": 3000})
    return Case(options, floats(rng, 2, 100))


@enrol("STFTSpectrogram")
def stft_spectrogram(rng, name):
    data_format = pick(rng, "channels_last", "channels_first")
    options = {
        "mode": pick(rng, "log", "magnitude", "psd", "real", "imag", "stft"),
        "frame_length": 6,
        "frame_step": pick(rng, None, 2),
        "padding": pick(rng, "valid", "same"),
        "expand_dims": pick(rng, False, True),
        "data_format": data_format,
    }
    return Case(
        options, floats(rng, *((2, 21, 3) if data_format == "channels_last" else (2, 3, 21)))
    )


@enrol("ReversibleEmbedding")
def reversible_embedding(rng, name):
    options = {"input_dim": 7, "output_dim": 3, "tie_weights": pick(rng, False, True)}
    options |= pick(rng, {"mask_zero": True}, {"logit_soft_cap": 0.5})
    options["trainable"] = options["tie_weights"]  # Else one table would get no gradient.
    if pick(rng, False, True):
        return Case(options, floats(rng, 2, 4, 3), {"reverse": True})
    return Case(options, rng.integers(1, 7, (2, 4), "int32"))
