"""What to train for a budget, what it costs, and with which settings."""
