"""Backends that take PyTorch tensors."""
