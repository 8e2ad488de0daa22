"""Shapes, parameter counts and FLOP counts: the only counter in the product."""
