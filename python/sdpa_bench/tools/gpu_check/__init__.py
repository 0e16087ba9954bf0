"""tools/gpu-check. tools/gpu-test puts `plugin` on the PYTHONPATH, so that holds nothing else."""
