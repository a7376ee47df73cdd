"""LoRA and quantization, as replacements for a layer's kernel. See `docs/pretrained.md`."""
