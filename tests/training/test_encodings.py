"""Tokenizers, collators and models of `transformers`, all tiny and made here."""

import copy
import os
from collections import UserDict

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import kerasish
from kerasish import layers, losses
from tests.support import assert_close

transformers = pytest.importorskip("transformers")
LONG = pytest.mark.skipif(os.environ.get("KERASISH_LONG_TESTS") != "1", reason="a long test")
TEXTS = ["a b c d e f", "b a", "c c d a b", "e", "f e d c", "a a a b c d e"]
CLASSES = np.array([0, 1, 2, 1, 0, 2])
SIZES = dict(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
BERT = dict(intermediate_size=8, hidden_dropout_prob=0, attention_probs_dropout_prob=0)


@pytest.fixture(scope="module")
def tokenizer():
    import tokenizers

    words = {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[MASK]", *"abcdef"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "[UNK]"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="[PAD]", unk_token="[UNK]", mask_token="[MASK]"
    )


def pretrained(task):
    torch.manual_seed(0)
    if task == "causal":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(intermediate_size=8, **SIZES))
    kind = "BertForMaskedLM" if task == "masked" else "BertForSequenceClassification"
    return getattr(transformers, kind)(transformers.BertConfig(num_labels=3, **SIZES, **BERT))


def loader(task, tokenizer):
    rows = [tokenizer(text) for text in TEXTS]
    if task == "classes":
        rows = [{**row, "label": label} for row, label in zip(rows, CLASSES.tolist(), strict=True)]
        return DataLoader(rows, 3, collate_fn=transformers.DataCollatorWithPadding(tokenizer))
    collator = transformers.DataCollatorForLanguageModeling(
        tokenizer, mlm=task == "masked", mlm_probability=0.6, seed=1
    )
    return DataLoader(rows, 3, collate_fn=collator)


def wrapped(module):
    return kerasish.Sequential([layers.TorchModuleWrapper(module, name="net")])


class Holder(kerasish.Model):
    def __init__(self, module, gives="logits"):
        super().__init__()
        self.module, self.gives = module, gives

    def call(self, x):
        assert self.gives != "logits" or "labels" not in x
        outputs = self.module(**x)
        return outputs.logits if self.gives == "logits" else outputs


def cross_entropy():
    return losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-100)


@pytest.mark.parametrize("way", ["own", "compiled", "subclass, own", "subclass, torch's"])
@pytest.mark.parametrize("task", ["classes", "masked", "causal"])
def test_a_collators_batches_train_as_in_a_torch_loop(task, way, tokenizer):
    module = pretrained(task)
    reference = copy.deepcopy(module)
    optimizer = torch.optim.SGD(reference.parameters(), 0.001)
    for batch in loader(task, tokenizer):
        optimizer.zero_grad()
        reference(**batch).loss.backward()
        optimizer.step()
    model = Holder(module, "all" if "own" in way else "logits") if "," in way else wrapped(module)
    loss = {"compiled": cross_entropy(), "subclass, torch's": torch.nn.CrossEntropyLoss()}.get(way)
    if way == "subclass, torch's":
        loss = losses.TorchLoss(loss, axis=-1)
    model.compile(torch.optim.SGD, loss)
    model.fit(loader(task, tokenizer), verbose=0)
    for ours, theirs in zip(module.parameters(), reference.parameters(), strict=True):
        assert_close(ours.detach(), theirs.detach(), 1e-7)
    wanted = reference(**next(iter(loader(task, tokenizer)))).loss.item()
    assert_close(model.evaluate(loader(task, tokenizer), steps=1, verbose=0), wanted, 1e-5)


@pytest.mark.parametrize("loss", [None, cross_entropy])
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
def test_an_encoding_is_data(loss, tensors, tokenizer, tmp_path):
    module, encoding = pretrained("classes"), tokenizer(TEXTS, padding=True, return_tensors=tensors)
    model, labelled = wrapped(module), UserDict({**encoding, "labels": CLASSES})
    model.compile(torch.optim.AdamW, loss and loss(), metrics=["accuracy"])
    data = (encoding, CLASSES) if loss else (labelled,)
    model.fit(*data, batch_size=2, validation_split=0.3, verbose=0)
    model.fit(*data, validation_data=labelled if not loss else data, verbose=0)
    wanted = module.eval()(**{k: torch.as_tensor(v) for k, v in labelled.items()})
    logits = wanted.logits.detach().numpy()
    for x in encoding, labelled, loader("classes", tokenizer):
        assert_close(model.predict(x, verbose=0), logits, 1e-5)
    assert_close(model(encoding), logits, 1e-5)
    results = [wanted.loss.item(), np.mean(logits.argmax(1) == CLASSES)]
    assert_close(np.array(model.evaluate(labelled, verbose=0)), np.array(results), 1e-5)
    model.save(tmp_path / "m.keras")
    loaded = kerasish.models.load_model(
        tmp_path / "m.keras", custom_objects={"net.module": pretrained("classes")}
    )
    assert loaded.train_on_batch(*data) == model.train_on_batch(*data)
    assert_close(loaded.predict_on_batch(labelled), model.predict_on_batch(encoding), 0)


def ours():
    ids = kerasish.Input((None,), dtype="int64")
    attended = kerasish.Input((None,), dtype="int64")
    model = kerasish.Model(
        {"input_ids": ids, "attention_mask": attended}, layers.Embedding(9, 9)(ids)
    )
    model.compile("sgd", cross_entropy())
    return model


def test_a_model_of_ours_predicts_the_next_token_and_never_copies(tokenizer):
    model, batch = ours(), next(iter(loader("causal", tokenizer)))
    x = {key: batch[key][:, :-1] for key in ("input_ids", "attention_mask")}
    wanted = model.evaluate(x, batch["labels"][:, 1:], verbose=0)
    assert_close(model.evaluate(loader("causal", tokenizer), steps=1, verbose=0), wanted)
    ids = np.arange(64).reshape(8, 8) % 9
    with pytest.raises(ValueError, match="learn to copy"):
        model.fit({"input_ids": ids, "attention_mask": ids * 0 + 1, "labels": ids})


def test_labels_that_are_an_input_stay_one():
    class Conditional(kerasish.Model):
        def call(self, x):
            return x["noise"] + x["labels"]

    model, x = Conditional(), {"noise": np.ones((2, 1)), "labels": np.ones((2, 1))}
    model.compile("sgd", "mse")
    assert model.evaluate(x, np.full((2, 1), 2.0), verbose=0) == 0
    assert (model.predict(x, verbose=0) == 2).all()


def test_what_would_be_misread_is_said(tokenizer):
    model = wrapped(pretrained("causal"))
    model.compile("sgd", metrics=["accuracy"])
    with pytest.raises(ValueError, match="ignore_class=-100"):
        model.evaluate(loader("causal", tokenizer))
    model.compile("sgd", lambda y, logits: logits[..., 0])
    with pytest.warns(UserWarning, match="must not shift them again"):
        model.evaluate(loader("causal", tokenizer), verbose=0)


@pytest.mark.parametrize(
    "task, form", [pytest.param("classes", "onnx", marks=LONG), ("causal", "saved_model")]
)
def test_an_export_takes_any_length_and_any_padding(task, form, tokenizer, tmp_path):
    model, path = wrapped(pretrained(task)), tmp_path / f"m.{form}"
    model.compile("sgd")
    model.fit(loader(task, tokenizer), verbose=0)
    model.export(path)
    if form == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
    for texts in ["a b"], TEXTS[:2], [" ".join(TEXTS)]:
        x = dict(tokenizer(texts, padding=True, return_tensors="np"))
        y = session.run(None, x)[0] if form == "onnx" else kerasish.saved_model.load(path)(x)
        assert_close(y, model.predict(x, verbose=0), 1e-5)


@pytest.mark.parametrize("is_subclass", [True, False])
def test_a_subclass_and_a_stack_on_ids_are_exported_likewise(is_subclass, tokenizer, tmp_path):
    def inputs(texts):
        encoding = tokenizer(texts, padding=True, return_tensors="np")
        return dict(encoding) if is_subclass else encoding["input_ids"]

    model = (Holder if is_subclass else wrapped)(pretrained("causal"))
    model(inputs(TEXTS))
    model.export(tmp_path / "m")
    x = inputs(TEXTS[1:3])
    ours, theirs = kerasish.saved_model.load(tmp_path / "m")(x), model.predict(x, verbose=0)
    assert_close(*((ours, theirs) if is_subclass else (ours["logits"], theirs["logits"])), 1e-5)
