"""Pretrained models, over `transformers` and `peft`. See docs/pretrained.md."""

from kerasish.hub.backbone import Backbone
from kerasish.hub.causal_lm import CausalLM
from kerasish.hub.tasks import ImageClassifier, TextClassifier

__all__ = ["Backbone", "CausalLM", "ImageClassifier", "TextClassifier"]
