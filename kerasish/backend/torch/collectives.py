"""Exchanges between the processes of one run."""
