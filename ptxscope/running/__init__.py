"""Running kernels: the `outputs` and `speed` signals, and rooflines."""
