"""Formulas as small frozen values, and published constants."""
