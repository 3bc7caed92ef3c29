"""What users' programs run on: the CUDA runtime, Triton's driver and PyTorch; and recording."""
