"""Saving and loading whole models."""
