"""Which runs to train next, as plain data."""
