"""Looks for the input that breaks a change whose listed inputs agree."""
