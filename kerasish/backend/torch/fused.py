"""Kernels for a whole recurrence or attention."""
