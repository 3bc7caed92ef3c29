"""Runs PTX on the CPU: lowering, and the Python face of the C++ core."""
