"""tools/figures/take, and how it and tools/hopper run steps, read results and print tables."""
