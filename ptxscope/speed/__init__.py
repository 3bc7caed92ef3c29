"""Counters, the time model, rooflines, profiles and statistics."""
