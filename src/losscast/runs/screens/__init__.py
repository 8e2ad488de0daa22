"""A log to finished runs: which rows are set aside, and what is doubtful about the rest."""
