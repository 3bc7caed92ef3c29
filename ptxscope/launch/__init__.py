"""Launch files, and the bytes that they give a kernel."""
