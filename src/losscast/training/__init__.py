"""Specifications in, records out. The only importer of torch."""
