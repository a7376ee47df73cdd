"""The underlying library's own modules and parameters."""
