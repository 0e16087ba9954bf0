"""tools/hopper: tunes the Hopper kernels, and holds them to their targets."""
