"""Layers around another layer."""

__all__: list[str] = []
