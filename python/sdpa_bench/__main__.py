"""`python -m sdpa_bench` is the `sdpa-bench` command."""

import sys

from sdpa_bench.command import main

if __name__ == "__main__":
    sys.exit(main())
