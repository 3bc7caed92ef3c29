"""The compiles of a command's own build: each is cached, and shared between the two sides."""
