"""Nsight Compute's CSV exports: reading them, and matching their launches to our kernels."""
