"""Tiny presets with random weights, written by `transformers` itself."""

import pytest
import torch

from tests.hub.samples import TEXTS

SIZES = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)


def _bert(library):
    words = sorted({word for text in TEXTS for word in text.lower().split()})
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = library.BertTokenizer(vocab={word: i for i, word in enumerate(vocabulary)})
    config = library.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=32, initializer_range=0.3, **SIZES
    )
    return library.BertModel(config), tokenizer


def _gpt2(library):
    tokenizer = library.GPT2Tokenizer().train_new_from_iterator(TEXTS, 300, show_progress=False)
    end = tokenizer.eos_token_id
    config = library.GPT2Config(
        vocab_size=len(tokenizer), n_positions=48, n_embd=16, n_layer=1, n_head=2,
        bos_token_id=end, eos_token_id=end, initializer_range=0.3,
    )  # fmt: skip
    return library.GPT2LMHeadModel(config), tokenizer


def _t5(library):
    tokenizer = _bert(library)[1]
    config = library.T5Config(
        vocab_size=len(tokenizer), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2
    )
    return library.T5ForConditionalGeneration(config), tokenizer


def _vit(library):
    config = library.ViTConfig(image_size=16, patch_size=8, num_labels=5, **SIZES)
    processor = library.ViTImageProcessor(size={"height": 16, "width": 16})
    return library.ViTForImageClassification(config), processor


def _resnet(library):
    config = library.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], num_labels=5)
    processor = library.ConvNextImageProcessor(size={"shortest_edge": 16})
    return library.ResNetForImageClassification(config), processor


@pytest.fixture(scope="session")
def transformers():
    pytest.importorskip("peft")
    return pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def presets(transformers, tmp_path_factory):
    """A folder with the presets bert, gpt2, t5, vit and resnet."""
    root = tmp_path_factory.mktemp("presets")
    for make in _bert, _gpt2, _t5, _vit, _resnet:
        torch.manual_seed(0)
        for part in make(transformers):
            part.save_pretrained(root / make.__name__[1:])
    return root
