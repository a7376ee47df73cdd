"""Symbolic tensors, the `@op` decorator, and the flat plan that runs a functional model."""
