"""Native backends inside a PyTorch program."""
