"""The regression gate and large sweeps: tools/nightly, ab, gpus and slurm."""
