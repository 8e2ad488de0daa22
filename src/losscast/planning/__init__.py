"""What to train. A request is solved, rounded to an architecture, and then evaluated once."""
