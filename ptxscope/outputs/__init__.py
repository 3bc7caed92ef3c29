"""Judging what two runs wrote."""
