"""The steps, and the one loop behind `fit`, `evaluate` and `predict`."""
