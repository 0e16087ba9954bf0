"""Finds a model's attention by running its own code on the meta device, which needs no weights."""
