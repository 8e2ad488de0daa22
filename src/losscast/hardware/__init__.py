"""Chips, prices and serving: FLOPs into time and money."""
