"""One recipe against another."""
