"""This folder goes first on the PYTHONPATH of a command that is recorded."""
