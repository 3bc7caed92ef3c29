"""Lowers PTX to the core's operations, by a table for each family of instructions."""
