"""What given models cost to train and to serve."""
