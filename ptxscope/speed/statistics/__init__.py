"""Statistics, as pure functions of samples and results."""
