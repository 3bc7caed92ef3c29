"""A CUDA runtime whose GPU is the emulator. The program holds a thin client; the rest is here."""
