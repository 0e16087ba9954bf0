"""The exit statuses of sdpa-bench. Any other is that of a run that was killed."""

PASSED = 0
FAILED = 1
BAD_USAGE = 2
INCONCLUSIVE = 3
