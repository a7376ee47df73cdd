import copy
import warnings

import numpy as np
import pytest
import torch

import kerasish
from kerasish import callbacks, hub, layers, optimizers
from kerasish.base import fast_paths
from tests.hub.samples import (
    IMAGES,
    LABELS,
    PIXELS,
    TASKS,
    TEXTS,
    assert_same_as_transformers,
    reference_texts,
    task,
)

each_task = pytest.mark.parametrize("name", TASKS)


def assert_same_weights(a, b):
    for x, y in zip(a.get_weights(), b.get_weights(), strict=True):
        np.testing.assert_array_equal(x, y)


@each_task
@pytest.mark.parametrize("rank", [None, 2])
def test_it_learns_and_transformers_reopens_it(transformers, presets, tmp_path, name, rank):
    model, data = task(presets, name)
    if rank:
        model.enable_lora(rank)
    model.compile(optimizers.Adam(1e-2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        history = model.fit(*data, epochs=6, validation_data=data, verbose=0).history
    assert (
        history["loss"][-1] < history["loss"][0] or history["val_loss"][-1] < history["val_loss"][0]
    )
    weights = model.get_weights()
    model.save_to_preset(tmp_path / "tuned")
    assert all(map(np.array_equal, weights, model.get_weights()))
    assert_same_as_transformers(transformers, tmp_path / "tuned", model, data[0])
    again = type(model).from_preset(tmp_path / "tuned")
    assert_same_as_transformers(transformers, tmp_path / "tuned", again, data[0])


@each_task
def test_evaluate_does_not_depend_on_the_batch_size(presets, name):
    model, data = task(presets, name)
    model.compile(metrics=["accuracy", "sparse_top_k_categorical_accuracy"])
    whole, *others = (model.evaluate(*data, batch_size=n, verbose=0) for n in (6, 4, 1))
    np.testing.assert_allclose(others, [whole] * 2, rtol=1e-5)


@each_task
def test_a_resumed_run_equals_an_unbroken_one(presets, tmp_path, name):
    def stop(step, logs):
        if model.optimizer.iterations == 5:
            raise KeyboardInterrupt

    def run(*listed):
        model.enable_lora(2)
        model.fit(*data, batch_size=2, epochs=3, callbacks=listed, verbose=0)
        return model

    def fresh():
        kerasish.utils.set_random_seed(1)
        return task(presets, name)

    model, data = fresh()
    unbroken = run()
    model, data = fresh()
    with pytest.raises(KeyboardInterrupt):
        run(callbacks.BackupAndRestore(tmp_path, 1), callbacks.LambdaCallback(on_batch_end=stop))
    model, data = fresh()
    steps = []
    count = callbacks.LambdaCallback(on_batch_end=lambda step, logs: steps.append(step))
    assert_same_weights(run(callbacks.BackupAndRestore(tmp_path, 1), count), unbroken)
    assert len(steps) <= 5


@each_task
def test_a_checkpoint_opens_without_the_preset(transformers, presets, tmp_path, name):
    model, data = task(presets, name)
    model.enable_lora(2)
    saving = callbacks.ModelCheckpoint(tmp_path / "last.keras")
    model.fit(*data, callbacks=[saving, callbacks.EarlyStopping("loss")], verbose=0)
    for loaded in kerasish.models.load_model(tmp_path / "last.keras"), copy.deepcopy(model):
        assert len(loaded.trainable_weights) == len(model.trainable_weights)
        assert loaded.evaluate(*data, verbose=0) == model.evaluate(*data, verbose=0)
        assert loaded.optimizer.iterations == 1
        loaded.save_to_preset(tmp_path / "preset")
        assert_same_as_transformers(transformers, tmp_path / "preset", model, data[0])


@pytest.mark.parametrize("damage", [{"vocab_size": 3 * 10**7}, {"n_layer": 10**9}])
def test_a_checkpoint_cannot_ask_for_more_than_it_holds(presets, tmp_path, damage):
    model, _ = task(presets, "gpt2")
    model.module.config.update(damage)
    model.save(tmp_path / "large.keras")
    with pytest.raises(ValueError, match="limit"):
        kerasish.models.load_model(tmp_path / "large.keras")


@each_task
def test_mixed_precision_and_summary(presets, name):
    model, data = task(presets, name, dtype="mixed_bfloat16")
    plain, lines = task(presets, name)[0], []
    plain.set_weights(model.get_weights())
    model.summary(print_fn=lines.append)
    assert f"Trainable params: {model.module.num_parameters():,}" in "\n".join(lines)
    assert "'logits': (None, " in "\n".join(lines)
    assert model(data[0]).dtype == torch.bfloat16
    found, wanted = (x.evaluate(*data, verbose=0, return_dict=True)["loss"] for x in (model, plain))
    assert found == pytest.approx(wanted, rel=0.05)
    model.fit(*data, verbose=0)
    assert {w.dtype for w in model.trainable_weights} == {"float32"}


def test_a_frozen_backbone_stays_and_thaws(presets):
    model, data = task(presets, "resnet")
    count, before = len(model.trainable_weights), model.backbone.get_weights()
    model.backbone.trainable = False
    assert len(model.trainable_weights) == 2
    model.fit(*data, verbose=0)
    assert all(map(np.array_equal, before, model.backbone.get_weights()))
    model.backbone.trainable = True
    assert len(model.trainable_weights) == count


def test_texts_come_in_any_container(transformers, presets):
    model, _ = task(presets, "bert")
    wanted = model.predict(TEXTS, verbose=0)
    tokens = model.preprocessor.tokenizer(TEXTS, padding=True, return_tensors="np")
    names = {"token_ids": tokens["input_ids"], "padding_mask": tokens["attention_mask"]}
    dataset = kerasish.data.Dataset.from_tensor_slices(TEXTS).batch(4)
    for x in np.array(TEXTS), tuple(TEXTS), dataset, tokens, names, tokens["input_ids"]:
        np.testing.assert_allclose(model.predict(x, verbose=0), wanted, atol=1e-5)
    pairs = model.preprocessor.tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")
    found = model.predict([*zip(TEXTS, TEXTS[::-1], strict=True)], verbose=0)
    np.testing.assert_allclose(found, model.module(**pairs)[0].detach(), atol=1e-5)
    with pytest.raises(TypeError, match="Put it in a list"):
        model.predict("dull")


def test_long_texts_are_cut_and_a_preset_keeps_where(presets, tmp_path):
    assert task(presets, "bert")[0].predict(["dull " * 99], verbose=0).shape == (1, 2)
    model, _ = task(presets, "bert", sequence_length=4)
    model.save_to_preset(tmp_path)
    found = hub.TextClassifier.from_preset(tmp_path).predict(["a fine film"], verbose=0)
    np.testing.assert_array_equal(found, model.predict(["a fine"], verbose=0))


def test_a_decoder_classifies_without_a_token_for_padding(transformers, presets, tmp_path):
    model = hub.TextClassifier.from_preset(presets / "gpt2", num_classes=3)
    model.save_to_preset(tmp_path)
    assert_same_as_transformers(transformers, tmp_path, model, TEXTS)


def test_images_come_in_any_form(presets, tmp_path):
    model, _ = task(presets, "vit")
    wanted, paths = model.predict(IMAGES, verbose=0), [tmp_path / f"{i}.png" for i in range(6)]
    for image, path in zip(IMAGES, paths, strict=True):
        image.save(path)
    arrays = [np.asarray(image) for image in IMAGES]
    for x in paths, [*map(str, paths)], arrays, [x.astype("float32") for x in arrays]:
        np.testing.assert_array_equal(model.predict(x, verbose=0), wanted)
    gray = model.predict(PIXELS[..., 0], verbose=0)
    np.testing.assert_array_equal(gray, model.predict(PIXELS[..., [0, 0, 0]], verbose=0))
    model.fit(IMAGES, LABELS, validation_split=0.3, verbose=0)
    refused = {"0 to 255": PIXELS / 255, "channels last": PIXELS.transpose(0, 3, 1, 2)}
    for message, x in (refused | {"single image": PIXELS[0]}).items():
        with pytest.raises(ValueError, match=message):
            model.predict(x, verbose=0)


@pytest.mark.parametrize("is_fast", [True, False])
def test_a_language_models_loss_and_update_are_those_of_transformers(presets, monkeypatch, is_fast):
    monkeypatch.setattr(fast_paths, "enabled", is_fast)
    model, _ = task(presets, "gpt2")
    for part in model.module.modules():
        if isinstance(part, torch.nn.Dropout):
            part.p = 0.0
    twin = copy.deepcopy(model.module)
    batch = dict(model.preprocessor.tokenizer(TEXTS, padding=True, return_tensors="pt"))
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    (loss := twin(**batch, labels=labels).loss).backward()
    shifted = batch["input_ids"][:, :-1], batch["input_ids"][:, 1:]
    for data in (TEXTS,), (batch,), (batch | {"labels": labels},):
        assert model.evaluate(*data, batch_size=4, verbose=0) == pytest.approx(loss.item(), 1e-5)
    inputs = {"token_ids": shifted[0], "padding_mask": batch["attention_mask"][:, 1:]}
    assert model.evaluate(inputs, shifted[1], verbose=0) == pytest.approx(loss.item(), 1e-5)
    with pytest.raises(ValueError, match="each one's next token"):
        model.evaluate(batch, labels, verbose=0)
    model.compile(optimizers.SGD(1.0))
    model.train_on_batch(TEXTS)
    for ours, theirs in zip(model.module.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours, theirs - theirs.grad)


def test_texts_with_nothing_to_predict_do_not_count(presets):
    model, _ = task(presets, "gpt2")
    found = model.evaluate(["", "a", *TEXTS], batch_size=2, verbose=0)
    assert found == pytest.approx(model.evaluate(TEXTS, verbose=0), 1e-5)
    model.fit(["", "a"], verbose=0)
    with pytest.raises(ValueError, match="own targets"):
        model.fit(TEXTS, LABELS, verbose=0)


def test_end_tokens_and_sample_weights(presets):
    model, ending = task(presets, "gpt2")[0], task(presets, "gpt2", add_end_token=True)[0]
    ended = [text + model.preprocessor.tokenizer.eos_token for text in TEXTS]
    assert ending.evaluate(TEXTS, verbose=0) == model.evaluate(ended, verbose=0)
    weights = np.array([2.0, 0.0])
    found = model.evaluate(TEXTS[2:3] * 2, sample_weight=weights, verbose=0)
    assert found == pytest.approx(model.evaluate(TEXTS[2:3], verbose=0), 1e-5)


def test_generate_is_greedy_and_cached(transformers, presets):
    model, widths = task(presets, "gpt2")[0], []
    model.module.generation_config.do_sample = True
    assert_same_as_transformers(transformers, presets / "gpt2", model, TEXTS)
    wanted = reference_texts(transformers, presets / "gpt2", TEXTS, 6)
    assert model.generate(TEXTS, max_new_tokens=6, batch_size=4) == wanted
    model.module.transformer.wte.register_forward_pre_hook(
        lambda _, x: widths.append(x[0].shape[1])
    )
    assert model.generate(TEXTS[0], 6) == wanted[0]
    assert widths[1:] == [1] * 5
    assert TEXTS[0] + model.generate(TEXTS[0], 6, strip_prompt=True) == wanted[0]
    assert model.generate(TEXTS, 6, top_k=1) == wanted
    first, again, other = (model.generate(TEXTS, 6, temperature=2.0, seed=s) for s in (0, 0, 1))
    assert wanted != first == again != other
    assert model.generate("", 3)
    with pytest.raises(ValueError, match="at most 48"):
        model.generate("dull", 48)


@pytest.mark.parametrize("name", ["bert", "gpt2", "t5"])
def test_a_text_backbone_is_a_layer_that_masks_its_padding(presets, tmp_path, name):
    backbone = hub.Backbone.from_preset(presets / name)
    inputs = kerasish.Input((), dtype="string")
    states = backbone(inputs)
    assert states.shape == (None, None, 16)
    model = kerasish.Model(inputs, layers.Dense(2)(layers.GlobalAveragePooling1D()(states)))
    model.compile("adam", kerasish.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = backbone.predict(TEXTS, batch_size=4, verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.fit(TEXTS, LABELS, verbose=0)
    assert not np.allclose(before, backbone.predict(TEXTS, verbose=0))
    model.save(tmp_path / "model.keras")
    loaded = kerasish.models.load_model(tmp_path / "model.keras")
    found = loaded.predict(TEXTS, batch_size=1, verbose=0)
    np.testing.assert_allclose(found, model.predict(TEXTS, verbose=0), atol=1e-5)


def test_a_backbone_takes_symbolic_ids(transformers, presets):
    backbone = hub.Backbone.from_preset(presets / "bert")
    assert_same_as_transformers(transformers, presets / "bert", backbone, TEXTS)
    inputs = {k: kerasish.Input((None,), dtype="int32") for k in ("input_ids", "attention_mask")}
    model = kerasish.Model(inputs, backbone(inputs)[:, 0])
    tokens = backbone.preprocessor.tokenizer(TEXTS, padding=True, return_tensors="np")
    found = model.predict({k: tokens[k] for k in inputs}, verbose=0)
    np.testing.assert_allclose(found, backbone.predict(TEXTS, verbose=0)[:, 0], atol=1e-5)


@pytest.mark.parametrize(("name", "shape"), [("vit", (5, 16)), ("resnet", (4, 4, 16))])
def test_an_image_backbone_is_a_layer(presets, name, shape):
    backbone = hub.Backbone.from_preset(presets / name)
    model = kerasish.Sequential([kerasish.Input((None, None, 3)), backbone])
    assert model.output.shape == (None, *shape)
    np.testing.assert_array_equal(
        model.predict(PIXELS, verbose=0), backbone.predict(PIXELS, verbose=0)
    )
    model.add(layers.Flatten())
    model.add(layers.Dense(1))
    model.compile("adam", "mse")
    model.fit(PIXELS, LABELS, verbose=0)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_collators_and_torch_optimizers(transformers, presets, name):
    model, data = task(presets, name)
    tokenizer = model.preprocessor.tokenizer
    rows = [dict(tokenizer(text)) for text in TEXTS]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    if name == "bert":
        rows = [row | {"labels": label} for row, label in zip(rows, LABELS.tolist(), strict=True)]
        collator = transformers.DataCollatorWithPadding(tokenizer)
    loader = torch.utils.data.DataLoader(rows, batch_size=4, collate_fn=collator)
    model.enable_lora(2)
    model.compile(torch.optim.AdamW)
    held_out = data if name == "bert" else TEXTS
    loss = model.fit(loader, validation_data=held_out, verbose=0).history["val_loss"][0]
    assert model.evaluate(loader, verbose=0, return_dict=True)["loss"] == pytest.approx(loss, 1e-5)
    found, wanted = (model.predict(x, verbose=0) for x in (loader, TEXTS))
    np.testing.assert_allclose(found, wanted, atol=1e-5)
