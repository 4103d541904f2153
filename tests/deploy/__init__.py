import sys

# What docs/edge.md promises is enough for a thread. Python 3.14 needs more for itself.
SMALL_STACK = 1024 * (32 if sys.version_info < (3, 14) else 80)
