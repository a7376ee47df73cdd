"""Gradients that users define, and where the values for a backward pass are kept."""
