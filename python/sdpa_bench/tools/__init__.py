"""The logic of the scripts in tools/, and of the commands sdpa-bench-ab and sdpa-bench-nightly.

It uses only the standard library. The modules here and in `gate` run on Python 3.8, as
tools/lib/toolkit.py does; the other folders need 3.10.
"""
