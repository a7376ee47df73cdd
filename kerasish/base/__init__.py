"""Structures, names, configs and atomic writes. Nothing here knows about tensors."""
