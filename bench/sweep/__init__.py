"""Looks for slow corners: `python -m bench.sweep --help`."""
