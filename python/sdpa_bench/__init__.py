"""The Python side of sdpa-bench: its Python backends, and `sdpa_bench.capture`."""
