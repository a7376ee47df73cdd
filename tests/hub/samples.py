import numpy as np
from PIL import Image

from kerasish import hub

TEXTS = [
    "a fine film",
    "dull",
    "the plot is slow and the acting is worse",
    "I loved every minute of it",
    "not good",
    "a warm and very funny story",
]
LABELS = np.array([1, 0, 0, 1, 0, 1])
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 20, 24, 3), "uint8")
IMAGES = [Image.fromarray(x[: 14 + i]) for i, x in enumerate(PIXELS)]

# For each tiny preset: the class, its arguments, and what to fit.
TASKS = {
    "bert": (hub.TextClassifier, {"num_classes": 2}, (TEXTS, LABELS)),
    "gpt2": (hub.CausalLM, {}, (TEXTS,)),
    "vit": (hub.ImageClassifier, {"num_classes": 2}, (IMAGES, LABELS)),
    "resnet": (hub.ImageClassifier, {"num_classes": 2}, (PIXELS, LABELS)),
}


def task(presets, name, **options):
    cls, arguments, data = TASKS[name]
    return cls.from_preset(presets / name, **arguments, **options), data


def reference_logits(transformers, preset, model, inputs):
    """What `transformers` gives for each input alone, and so without any padding."""
    is_image = isinstance(model, hub.ImageClassifier)
    reader = transformers.AutoImageProcessor if is_image else transformers.AutoTokenizer
    prepare = reader.from_pretrained(preset)
    module = getattr(transformers, model._kerasish_auto_class).from_pretrained(preset)
    return [module(**prepare(x, return_tensors="pt"))[0][0].detach().numpy() for x in inputs]


def assert_same_as_transformers(transformers, preset, model, inputs, tolerance=2e-5):
    found = model.predict(inputs, batch_size=4, verbose=0)
    for row, wanted in zip(
        found, reference_logits(transformers, preset, model, inputs), strict=True
    ):
        np.testing.assert_allclose(row[: len(wanted)], wanted, rtol=tolerance, atol=tolerance)
        assert not row[len(wanted) :].any()


def reference_texts(transformers, preset, prompts, count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(preset)
    module = transformers.AutoModelForCausalLM.from_pretrained(preset)
    options = dict(max_new_tokens=count, do_sample=False)
    rows = [module.generate(**tokenizer(x, return_tensors="pt"), **options)[0] for x in prompts]
    return tokenizer.batch_decode(rows, skip_special_tokens=True)
