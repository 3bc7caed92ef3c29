"""PTX text to a typed module; decoded instructions, control flow and counts."""
