"""`python -m kerasish demo`."""
