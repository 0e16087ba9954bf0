"""Adapters for frameworks and kernel libraries other than PyTorch."""
