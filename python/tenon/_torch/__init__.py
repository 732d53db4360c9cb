"""Takes from a PyTorch module all that its conversion needs."""
