"""Compares the host code of two sides, by what it asks of the device for any input."""
