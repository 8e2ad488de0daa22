"""The textbook estimator: one named law, every run at equal weight, no prior."""
