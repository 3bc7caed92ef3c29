"""Pairs of kernels to cases, cases to signals, and signals to one result."""
